"""Requests about training: the plot of all steps, and one step's parameters, terms and samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autograd_lens.api.attribution import samples_of, terms_of
from autograd_lens.graph.attribution import Term
from autograd_lens.jupyter.protocol import request
from autograd_lens.render.parameter_table import ParameterTable, parameter_table
from autograd_lens.render.samples import SamplesView, samples_view
from autograd_lens.render.training import TrainingView, training_view

if TYPE_CHECKING:
    from autograd_lens.jupyter.lens.widget import LensWidget


@request("lens.training")
def training(lens: LensWidget) -> TrainingView:
    return training_view(lens.graph)


@request("lens.parameter_table")
def parameters(lens: LensWidget, step: int | None) -> ParameterTable:
    return parameter_table(lens.graph, lens.trace.findings, step)


@request("lens.terms")
def terms(lens: LensWidget, step: int) -> list[Term]:
    return terms_of(lens.trace, step, lens.report_progress)


@request("lens.samples")
def samples(lens: LensWidget, step: int) -> SamplesView:
    return samples_view(lens.graph, samples_of(lens.trace, step, lens.report_progress))
