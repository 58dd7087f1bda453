"""A debugger for PyTorch's backward pass that lives in the notebook."""

from autograd_lens.errors import LensError

__all__ = ["LensError"]
