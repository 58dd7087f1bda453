"""Compiled code stays compiled, unless the user asks to see its inside."""

import pytest
import torch
from torch import nn

import autograd_lens as al
from autograd_lens.api.state import state_of


class Net(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.body, self.head, self.between = nn.Linear(4, 8), nn.Linear(8, 1), between

    def forward(self, x):
        hidden = self.between(self.body(x))
        return self.head(hidden)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


def run(model, **options):
    with al.trace(**options) as trace:
        model(torch.randn(8, 4)).square().mean().backward()
    return trace


def alarms(trace):
    return [each for each in trace.findings if each.severity != "note"]


def told(trace):
    return [(each.kind, each.message, each.location.line) for each in alarms(trace)]


@pytest.mark.parametrize("between", [torch.Tensor.detach, torch.round])
def test_uncompiled_it_has_the_findings_of_the_plain_model(between):
    def refuse(graph, inputs):
        raise AssertionError("compiled")

    expected = told(run(Net(between)))
    assert len(expected) == 1
    model = torch.compile(Net(between), backend=refuse, fullgraph=True)
    asked = run(model, compiled="eager")
    with torch.compiler.set_stance("force_eager"):
        forced = run(model)
    for trace in (asked, forced):
        assert told(trace) == expected
        assert "uncompiled" in trace.report()
        assert state_of(trace).graph.blind_spots == []
    with pytest.raises(Exception, match="compiled"):
        model(torch.randn(8, 4))


@pytest.mark.parametrize(
    ("between", "backend"),
    [
        (lambda x: x.detach(), "aot_eager"),
        (torch.round, "eager"),
        (torch.sqrt, "aot_eager"),
        (lambda x: (x * 0).sqrt(), "eager"),
    ],
)
def test_trouble_inside_is_reported_as_such(between, backend):
    trace = run(torch.compile(Net(between), backend=backend))
    (finding,) = alarms(trace)
    assert "torch.compile" in finding.message and 'compiled="eager"' in finding.fix
    assert finding.location.code.startswith("model(")


def test_a_healthy_model_has_no_alarm():
    model = torch.compile(Net(torch.tanh), backend="aot_eager")
    assert alarms(run(model)) == []
    nn.init.zeros_(model.head.weight)
    trace = run(model)
    assert alarms(trace) == [] and trace.verdict.status == "inconclusive"


@pytest.mark.slow
def test_torchs_own_use_of_the_compiler_is_left_alone():
    x = torch.ones(2, requires_grad=True)
    with al.trace(compiled="eager") as trace:
        torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)).sum().backward()
    assert torch.equal(x.grad, x.detach().cos())
    assert "torch.cond" in trace.verdict.headline and "eager" not in trace.verdict.headline
