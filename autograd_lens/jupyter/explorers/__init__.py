"""Interactive plots of interpolation kernels and gradient fields."""

from autograd_lens.jupyter.explorers.entry import gradient_field, grid_explorer, kernel_explorer

__all__ = ["gradient_field", "grid_explorer", "kernel_explorer"]
