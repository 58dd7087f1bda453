"""Decides whether what was observed is meant, and how serious it is.

Intent is what the user declared: ``requires_grad``, what an optimizer holds, and ``ignore``. The
idioms here are the few shapes that have no other reading. All else is an alarm, or a note that
asks and so leaves the verdict inconclusive.
"""
