"""A recording in, findings out."""
