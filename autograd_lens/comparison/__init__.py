"""Aligns two recorded steps, and finds the first place where they differ."""
