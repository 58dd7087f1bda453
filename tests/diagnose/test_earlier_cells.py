"""The model, its optimizer or its graph were made before the trace, as in a notebook."""

import pytest
import torch
from torch import nn

import autograd_lens as al


def step(net, optimizer, x):
    with al.trace() as trace:
        net(x).square().mean().backward()
        optimizer.step()
    return trace.findings


def test_a_head_replaced_after_the_optimizer_was_made():
    net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 9))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    net[1] = nn.Linear(4, 2)
    (finding,) = step(net, optimizer, torch.randn(3, 4))
    assert (finding.severity, finding.location.code) == ("warning", "optimizer.step()")
    assert set(finding.tensors) == {"net.1.weight", "net.1.bias"}

    assert step(net, torch.optim.SGD(net.parameters(), lr=0.1), torch.randn(3, 4)) == []
    (note,) = step(net, torch.optim.SGD(net[1].parameters(), lr=0.1), torch.randn(3, 4))
    assert (note.severity, set(note.tensors)) == ("note", {"net.0.weight", "net.0.bias"})


def test_optimized_tensors_that_the_trace_never_meets_get_a_note():
    body, head = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
    (finding,) = step(head, optimizer, body(torch.randn(3, 4)).detach())
    assert finding.severity == "note"
    assert "holds 2 tensors that this trace never used" in finding.message


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_write_into_an_earlier_graph_is_located(through_a_view):
    squashed = torch.randn(3, requires_grad=True).sigmoid()
    with pytest.raises(RuntimeError, match="inplace"), al.trace() as trace:
        torch.zeros(3).add_(1)
        (squashed[:2] if through_a_view else squashed).mul_(2)
        squashed.sum().backward()
    (finding,) = trace.findings
    assert finding.kind == "in-place"
    assert finding.location.code.endswith(".mul_(2)")


def test_weights_that_were_nan_before_are_not_called_data():
    net = nn.Linear(4, 2)
    net.weight.data[1, 2] = torch.nan
    (finding,) = step(net, torch.optim.SGD(net.parameters(), lr=0.1), torch.randn(3, 4))
    assert "`net.weight` holds NaN" in finding.message
    assert "load the model again" in finding.fix


@pytest.mark.parametrize(("retained", "kind"), [(False, "freed-graph"), (True, "in-place")])
def test_a_state_from_an_earlier_step_is_to_be_detached(retained, kind):
    cell, x = nn.GRUCell(2, 4), torch.randn(1, 2)
    state = cell(x, cell(x))
    state.sum().backward(retain_graph=retained)
    torch.optim.SGD(cell.parameters(), lr=0.1).step()
    with pytest.raises(RuntimeError), al.trace() as trace:
        following = cell(x, state)
        following.sum().backward()
    (finding,) = trace.findings
    assert (finding.kind, finding.location.code) == (kind, "following = cell(x, state)")
    assert "`state` is older than this trace" in finding.message
    assert "`.detach()` it" in finding.fix
    cell(x, state.detach()).sum().backward()


class Scaled(nn.Module):
    def __init__(self, scales):
        super().__init__()
        self.layer, self.scales = nn.Linear(4, 4), scales

    def forward(self, x):
        return self.layer(x) * self.scales[0]


@pytest.mark.parametrize(
    ("lost", "phrase", "found"),
    [
        (lambda x: [nn.Parameter(x)], "nn.ParameterList", lambda x: nn.ParameterList([x])),
        (lambda x: nn.Parameter(x)[None], "`nn.Parameter` last", lambda x: nn.Parameter(x[None])),
    ],
)
def test_weights_that_a_module_does_not_register(lost, phrase, found):
    def findings(wrap):
        net = Scaled(wrap(torch.ones(4)))
        return step(net, torch.optim.SGD(net.parameters(), lr=0.1), torch.randn(3, 4))

    (finding,) = findings(lost)
    assert finding.message.startswith("`net.scales` is")
    assert phrase in finding.fix
    assert findings(found) == []


def test_an_expert_that_the_data_did_not_choose():
    experts, x = nn.ModuleList(nn.Linear(4, 1) for _ in range(2)), torch.ones(4)
    with al.trace() as trace:
        experts[int(x.sum() > 0)](x).sum().backward()
    assert [each.severity for each in trace.findings] == ["note"]


def test_a_switch_that_the_lens_did_not_see_is_not_named():
    net = nn.Linear(4, 1)
    with torch.set_grad_enabled(False), pytest.raises(RuntimeError), al.trace() as trace:
        net(torch.ones(4)).backward()
    (finding,) = trace.findings
    assert finding.message.startswith("With gradients off")
