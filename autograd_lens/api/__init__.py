"""What the user holds: Trace, Node and Stepper."""
