"""Requests about the steps of training: their plot, and one step's parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autograd_lens.jupyter.protocol import request
from autograd_lens.render.parameter_table import ParameterTable, parameter_table
from autograd_lens.render.training import TrainingView, training_view

if TYPE_CHECKING:
    from autograd_lens.jupyter.lens.widget import LensWidget


@request("lens.training")
def training(lens: LensWidget) -> TrainingView:
    return training_view(lens.graph)


@request("lens.parameter_table")
def parameters(lens: LensWidget, step: int | None) -> ParameterTable:
    return parameter_table(lens.graph, lens.trace.findings, step)
