"""What must hold for any program under the lens."""

import gc
import sys
import warnings

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

import autograd_lens as al
from autograd_lens.api.state import state_of


def installed():
    """Everything that a tracer could patch or leave behind."""
    hooks, optimizers = torch.nn.modules.module, sys.modules["torch.optim.optimizer"]
    function = torch.autograd.Function
    owners = (torch.Tensor, torch.nn.Module, torch.nn.Parameter, type(function), *function.__mro__)
    return {
        "function modes": torch.overrides._get_current_function_mode_stack(),
        "dispatch modes": _get_current_dispatch_mode_stack(),
        "module hooks": [
            dict(hooks._global_forward_hooks),
            dict(hooks._global_forward_pre_hooks),
            dict(hooks._global_backward_hooks),
            dict(optimizers._global_optimizer_pre_hooks),
            dict(optimizers._global_optimizer_post_hooks),
        ],
        "classes": [dict(vars(owner)) for owner in owners],
        "entry points": (torch.autograd.backward, torch.autograd.grad, torch.from_numpy),
        "engine": torch.autograd._engine_run_backward,
        "interpreter": (sys.gettrace(), sys.getprofile(), gc.isenabled(), gc.get_threshold()),
        "switches": (torch.is_grad_enabled(), torch.is_anomaly_enabled()),
    }


def outcome(program):
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = program()
    return result, torch.get_rng_state(), {str(warning.message) for warning in caught}


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def traced_unchanged(program):
    """Trace a program, and check that it gives what it gives untraced and leaves nothing behind."""
    expected, expected_state, expected_warnings = outcome(program)
    before = installed()
    traces = []

    def traced():
        with al.trace() as trace:
            traces.append(trace)
            return program()

    actual, state, raised = outcome(traced)
    assert_identical(actual, expected)
    assert torch.equal(state, expected_state)
    assert raised <= expected_warnings
    assert installed() == before
    return traces[0]


def alarms(trace):
    return [finding.message for finding in trace.findings if finding.severity != "note"]


def notes(trace):
    """All that the lens says it cannot show."""
    graph = state_of(trace).graph
    return " ".join([*graph.notes, *(node.note for node in graph.nodes if node.note)])


def declined_calls(nodes):
    """Check calls against what the engine sent. Returns the names of the nodes that declined."""
    declined = []
    for node in nodes:
        record = node._record
        if record.kind != "backward" or not any(record.incoming):
            continue
        try:
            results = node.call(*node.incoming)
        except al.LensError:
            declined.append(node.name)
            continue
        for result, edge in zip(results, record.inputs, strict=True):
            if edge.gradient is not None and edge.gradient.count:
                norm = float(al.ops.summarize(result).norm)
                assert abs(norm - edge.gradient.norm) <= 1e-5 * norm, (node.name, edge.name)
    return declined
