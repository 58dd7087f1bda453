"""A debugger for PyTorch's backward pass that lives in the notebook."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from autograd_lens import ops
from autograd_lens.api.entry import explore, trace, trace_script, watch
from autograd_lens.api.front_end import register_front_end as _register_front_end
from autograd_lens.api.node import Node
from autograd_lens.api.trace import Trace
from autograd_lens.errors import LensError

if TYPE_CHECKING:
    from autograd_lens.api.comparison import compare
    from autograd_lens.api.loading import load
    from autograd_lens.jupyter.explorers import gradient_field, grid_explorer, kernel_explorer
    from autograd_lens.plots.matrix import interpolation_matrix

__all__ = [
    "LensError",
    "Node",
    "Trace",
    "compare",
    "explore",
    "gradient_field",
    "grid_explorer",
    "interpolation_matrix",
    "kernel_explorer",
    "load",
    "ops",
    "trace",
    "trace_script",
    "watch",
]

# These need more than torch, which is all that a bare server may have.
_ON_FIRST_USE = {
    "compare": "api.comparison",
    "gradient_field": "jupyter.explorers",
    "grid_explorer": "jupyter.explorers",
    "kernel_explorer": "jupyter.explorers",
    "interpolation_matrix": "plots.matrix",
    "load": "api.loading",
}

_register_front_end(lambda: _import_module(f"{__name__}.jupyter.lens"))


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    _import_module(f"{__name__}.jupyter.magics").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    _import_module(f"{__name__}.jupyter.magics").unload(shell)
