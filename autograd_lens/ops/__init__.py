"""Compiled operators for CPU and CUDA, each with a plain-torch twin."""

from autograd_lens.ops.backends import backend
from autograd_lens.ops.resizing import interpolate, interpolate_backward
from autograd_lens.ops.sampling import grid_sample_field
from autograd_lens.ops.statistics import summarize

__all__ = ["backend", "grid_sample_field", "interpolate", "interpolate_backward", "summarize"]
