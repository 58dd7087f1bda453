"""The gradient of a function of one or two variables, over a whole region."""
