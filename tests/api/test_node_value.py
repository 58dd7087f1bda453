"""A node's forward result, module and step."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autograd_lens as al


def test_values_are_those_of_the_forward_pass_also_inside_torchs_functions():
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(3, 4)), torch.randn(2, 3)
    weight, expected = net[0].weight.clone(), net(x)
    with al.trace() as t:
        logits = net(x)
        F.cross_entropy(logits, torch.tensor([0, 3])).backward()
        torch.optim.SGD(net.parameters(), 1.0).step()
    t.node(logits).value.zero_()
    assert torch.equal(t.node(logits).value, expected)
    assert torch.equal(t.node(net[0].weight).value, weight)
    assert torch.equal(t.node("TBackward0").value, weight.T)
    assert torch.equal(t.node("LogSoftmaxBackward0").value, expected.log_softmax(1))
    assert (t.node(logits).module, t.node(logits).step) == ("net.0", 0)


def test_several_results_come_as_a_tuple():
    with al.trace() as t:
        first, _ = torch.arange(4.0, requires_grad=True).chunk(2)
        first.sum().backward()
    assert [each.tolist() for each in t.node(first).value] == [[0, 1], [2, 3]]


def test_an_inner_value_has_the_recorded_draw():
    with al.trace() as t:
        sample = F.gumbel_softmax(torch.ones(2, 3, requires_grad=True))
        sample.sum().backward()
    torch.rand(3)
    assert torch.equal(t.node("AddBackward0").value.softmax(1), sample)


def test_a_value_from_outside_the_trace_is_refused():
    t = al.explore((torch.ones(2, requires_grad=True) + 1).sum())
    with pytest.raises(al.LensError, match="cannot compute it again"):
        _ = t.node("AddBackward0").value
