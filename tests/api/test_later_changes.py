"""Later changes reach neither a node's call nor, through the lens, the user's graph."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import autograd_lens as al


def leaf(*numbers):
    return torch.tensor(numbers or (1.0, 1.0), requires_grad=True)


def function(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Own", (torch.autograd.Function,), members).apply


@pytest.mark.parametrize("called_after_a_change", [False, True])
def test_the_users_backward_reads_what_it_would_without_the_lens(called_after_a_change):
    x = leaf()
    with al.trace() as t:
        y = (x * x).sum()
    assert t.findings == []
    if called_after_a_change:
        x.data.add_(1)
        assert t.node("MulBackward0").call()[0].tolist() == [1, 1]
    t.close()
    x.data = torch.full((2,), 3.0)
    y.backward()
    assert x.grad.tolist() == [6, 6]


@pytest.mark.parametrize("saves", [torch.sin, torch.exp])
def test_a_later_in_place_error_is_torchs_own(saves):
    def message(traced):
        hidden = leaf() * 2
        result = saves(hidden)
        loss = result.sum()
        t = al.explore(loss) if traced else None
        for tensor in (hidden, result):
            tensor.relu_()
        if t:
            t.nodes[1].call()
        with pytest.raises(RuntimeError, match="inplace") as error:
            loss.backward()
        return str(error.value)

    assert message(True) == message(False)


@pytest.mark.parametrize(
    ("store", "load"),
    [
        (lambda x: x.detach().numpy(), torch.from_numpy),
        (lambda x: SimpleNamespace(x=x.detach()), lambda kept: kept.x),
    ],
    ids=["array", "namespace"],
)
def test_what_a_function_puts_on_its_context_is_kept(store, load):
    def forward(ctx, x):
        ctx.kept = store(x)
        return x * x

    x = leaf()
    with al.trace() as t:
        y = function(forward, lambda ctx, grad: 2 * load(ctx.kept) * grad)(x)
        y.sum().backward()
    x.data.mul_(5)
    assert t.node(y).call()[0].tolist() == [2, 2]


def test_the_lenss_own_pass_spoils_neither_an_array_nor_a_saved_tensor():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.array = x.detach().numpy().copy()
        return x * x

    def backward(ctx, grad):
        ctx.array *= 2
        with torch._C.DisableTorchFunction():  # As a compiled kernel would.
            ctx.saved_tensors[0].data.mul_(2)
        return grad * torch.from_numpy(ctx.array) * ctx.saved_tensors[0]

    hidden = leaf().clone()
    with al.trace() as t:
        loss = function(forward, backward)(hidden).sum()
    assert t.findings == []
    assert torch.autograd.grad(loss, hidden)[0].tolist() == [4, 4]


def test_a_reentrant_checkpoint_runs_its_modules_as_they_were():
    block, x = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.1), nn.Tanh()), leaf(5.0, -5.0)
    with al.trace() as t:
        y = checkpoint(block, x, use_reentrant=True)
        y.sum().backward()
    block[1].negative_slope, block[2] = 0.9, nn.Sigmoid()
    assert torch.equal(t.node(y).call()[0], x.grad)
    block.requires_grad_(False)
    stepper = t.stepper()
    stepper.run()
    assert torch.equal(stepper.grad("block.0.weight"), block[0].weight.grad)
    assert not block[0].weight.requires_grad
    assert block[1].negative_slope == 0.9 and isinstance(block[2], nn.Sigmoid)


def test_a_backward_that_reads_a_changed_setting_is_refused():
    settings = {"strength": 0.5}
    reverse = function(lambda ctx, x: x.clone(), lambda ctx, grad: -settings["strength"] * grad)
    with al.trace() as t:
        y = reverse(leaf())
        (3 * y).sum().backward()
    settings["strength"] = 2
    for given in ((), t.node(y).incoming):
        with pytest.raises(al.LensError, match="has changed since"):
            t.node(y).call(*given)
    settings["strength"] = 0.5
    assert t.node(y).call()[0].tolist() == [-0.5, -0.5]


def test_a_random_backward_can_be_called_and_leaves_generators_alone():
    own = torch.Generator().manual_seed(0)

    def backward(ctx, grad):
        return grad * torch.rand(2) * torch.rand(2, generator=own)

    with al.trace() as t:
        y = function(lambda ctx, x: x.clone(), backward)(leaf())
        y.sum().backward()
    states = torch.get_rng_state(), own.get_state()
    assert t.node(y).call()[0].shape == (2,)
    assert all(map(torch.equal, states, (torch.get_rng_state(), own.get_state())))


def test_a_node_whose_saved_tensors_were_compressed_says_so():
    x = leaf(1.25)
    with al.trace() as t:
        with torch.autograd.graph.saved_tensors_hooks(lambda v: v.detach().round(), lambda v: v):
            y = x.sin()
        y.sum().backward()
    with pytest.raises(al.LensError, match="Saved-tensor hooks"):
        t.node(y).call()
    assert "not kept" in t.node(y).saved["self"]
    assert torch.equal(t.node(y).outgoing[0], x.grad)


def test_a_foreach_node_keeps_its_values_and_is_freed_as_ever():
    x, y = leaf(1.0, 2.0), leaf(3.0, 4.0)
    with al.trace() as t:
        (product,) = torch._foreach_mul([x], [y])
        loss = product.sum()
        loss.backward()
    y.data -= 1
    assert [each.tolist() for each in t.node(product).call()] == [[3, 4], [1, 2]]
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_an_inner_graph_on_the_context_can_be_walked_and_stays_for_the_user():
    def forward(ctx, x):
        with torch.enable_grad():
            ctx.x = x.detach().requires_grad_()
            ctx.y = ctx.x.sin()
        return ctx.y.detach()

    x = leaf()
    with al.trace() as t:
        y = function(forward, lambda ctx, grad: torch.autograd.grad(ctx.y, ctx.x, grad))(x)
        loss = y.sum()
    assert t.report().startswith("Inconclusive. The gradient reaches 1 trainable tensor.")
    assert torch.equal(t.node(y).call()[0], x.cos())
    loss.backward()
    assert torch.equal(x.grad, x.cos())
