"""Turns graphs and findings into text, DOT, SVG and HTML."""
