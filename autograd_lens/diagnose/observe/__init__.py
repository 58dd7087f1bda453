"""The detectors. Each is a pure function of the facts, so their order does not matter."""
