"""The line that says what a cell's new run changed, and that nothing keeps the old run alive."""

import gc
import weakref

import pytest
import torch

import autograd_lens as al
from autograd_lens.api.state import state_of
from autograd_lens.comparison.changes import changes_line, outline_of


def traced(function):
    w = torch.tensor([1.5, -2.0], requires_grad=True)
    bias = torch.ones(2, requires_grad=True)
    with al.trace() as trace:
        (function(w) + bias).sum().backward()
    return trace


def outline(trace):
    return outline_of(state_of(trace).graph, trace.findings)


def healthy(w):
    return w * 3


def cut(w):
    return (w * 3).long()


def still_cut(w):
    return (w * 4).int()


def not_finite(w):
    return w.sqrt()


NEW = cut.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (cut, healthy, "the cut finding is gone; `w` now gets a gradient"),
        (healthy, cut, f"the cut finding at line {NEW} is new; `w` no longer gets a gradient"),
        (cut, still_cut, "the cut finding remains"),
        (not_finite, healthy, "the non-finite finding is gone"),
        (healthy, healthy, "no finding has changed, nor which tensors get a gradient"),
    ],
)
def test_the_line(before, now, expected):
    line = changes_line(outline(traced(before)), outline(traced(now)))
    assert line == f"Since the last run: {expected}."


def test_neither_an_outline_nor_a_comparison_keeps_a_closed_traces_tensors():
    a, b = traced(healthy), traced(lambda w: w + w + w)
    kept = outline(a), al.compare(a, b)
    values = [value for op in state_of(a).recording.ops for value in op.inputs + op.outputs]
    copies = [weakref.ref(value.kept.copy) for value in values if value.kept.copy is not None]
    copies += [weakref.ref(leaf.tensor) for leaf in state_of(a).recording.leaves]
    del values
    a.close()
    gc.collect()
    assert copies and not any(each() is not None for each in copies)
    assert kept[1].same and "bias" in str(kept[1])
