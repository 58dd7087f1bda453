"""Nodes that hide what they saved, or whose values change unseen, beside torch's engine."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import autograd_lens as al


def leaf(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def stepped(trace, tensor):
    stepper = trace.stepper()
    while stepper.step():
        assert "recorded backward pass" not in stepper.message
    return stepper.grad(tensor)


class TanhInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.tanh_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * (1 - ctx.saved_tensors[0] ** 2)


def spectrum(write):
    def program(h):
        z = torch.fft.fft(h)
        write(z)
        return z.abs()

    return program


def written(write):
    def program(h):
        write(h)
        return h

    return program


WRITES = {
    "function": written(lambda h: TanhInPlace.apply(h[1:3])),
    "function on a transpose": written(lambda h: TanhInPlace.apply(h.t()[2])),
    "foreach on one tensor": written(lambda h: torch._foreach_mul_([h[0], h[2]], 3.0)),
    "foreach on two": written(lambda h: torch._foreach_mul_([(h + 1)[0], h[2]], 3.0)),
    "real part": spectrum(lambda z: z.real[1].tanh_()),
    "imaginary part": spectrum(lambda z: z.imag[1:, 1].mul_(z.real[1:, 0].clone())),
    "imaginary part assigned": spectrum(lambda z: z.imag.__setitem__(2, 1.0)),
    "conjugate": spectrum(lambda z: z.conj()[1].mul_(1 + 2j)),
    "negated view": spectrum(lambda z: z.conj().imag[1].exp_()),
    "pairs as complex": written(lambda h: torch.view_as_complex(h[1:, 2:]).mul_(1 + 2j)),
}


@pytest.mark.parametrize("program", WRITES.values(), ids=list(WRITES))
def test_a_write_into_a_view_sends_what_the_engine_sends(program):
    x, weights = leaf(4, 4), torch.arange(16.0).view(4, 4)
    with al.trace() as t:
        (program(x * 0.5) * weights).sum().backward()
    assert_close(stepped(t, x), x.grad)
    copies = [node for node in t.nodes if node.name == "CopySlices"]
    assert copies
    for node in copies:
        assert_close(node.call(*node.incoming), node.outgoing)
        assert node.check().status != "disagrees"


class RootIfNeeded(torch.autograd.Function):
    """Zeros for the unused root would give 0 / 0."""

    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x)
        return 2 * x, x.sqrt()

    @staticmethod
    def backward(ctx, doubled, root):
        return 2 * doubled if root is None else 2 * doubled + root / ctx.saved_tensors[0].sqrt() / 2


@pytest.mark.parametrize("how", ["backward", "own pass", "explore"])
def test_a_function_that_asked_for_none_gets_none(how):
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    if how == "explore":
        t = al.explore(RootIfNeeded.apply(x)[0].sum())
    else:
        with al.trace() as t:
            loss = RootIfNeeded.apply(x)[0].sum()
            if how == "backward":
                loss.backward()
    assert_close(stepped(t, x), torch.autograd.grad(RootIfNeeded.apply(x)[0].sum(), x)[0])
    assert not t.findings


@pytest.mark.parametrize(
    "write", [lambda w: w.data.mul_(3), lambda w: setattr(w, "data", w.data * 3)]
)
def test_a_second_pass_after_a_write_through_data_has_the_new_values(write):
    w, x = leaf(3), leaf(3)
    with al.trace() as t:
        product = w * x
        product.sum().backward(retain_graph=True)
        write(w)
        x.grad = None
        product.sum().backward()
    assert_close(t.node(product).saved["self"], w.detach())
    assert_close(stepped(t, x), x.grad)


def test_a_write_that_the_lens_cannot_see_is_refused_and_blames_no_hook():
    w, x = leaf(3), leaf(3)
    array = w.detach().numpy()
    with al.trace() as t:
        product = w * x
        product.sum().backward(retain_graph=True)
        array *= 3
        product.sum().backward()
    for action in (t.node(product).call, t.stepper().run):
        with pytest.raises(al.LensError, match="other values than the lens has"):
            action()


@pytest.mark.parametrize("backward", [True, False])
def test_the_stepper_refuses_a_backward_whose_setting_has_changed(backward):
    class Reverse(torch.autograd.Function):
        strength = 1.0
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -Reverse.strength * grad)

    x = leaf(3)
    with al.trace() as t:
        loss = Reverse.apply(x).sum()
        if backward:
            loss.backward()
    assert stepped(t, x).tolist() == [-1, -1, -1]
    Reverse.strength = 2.0
    with pytest.raises(al.LensError, match="has changed since"):
        t.stepper().run()


def test_a_freed_dropout_is_not_drawn_anew():
    torch.manual_seed(0)
    x = torch.zeros(64, requires_grad=True)  # Every mask gives the same result.
    with al.trace() as t:
        dropped = F.dropout(torch._foreach_mul([x], 2.0)[0])
        dropped.sum().backward()
    torch.rand(3)
    assert torch.equal(2 * t.node(dropped).call()[0], x.grad)


def test_a_result_that_would_be_cut_from_the_graph_is_refused():
    x = leaf(3)
    with al.trace() as t:
        wave = torch._foreach_mul([x], 2.0)[0].sin()
        wave.sum().backward()
    assert_close(t.node(wave).call()[0], (2 * x).cos())
    with pytest.raises(al.LensError, match="without create_graph"):
        t.node(wave).call(create_graph=True)


def test_a_retained_node_outlives_a_saved_view_that_torch_now_refuses():
    w = leaf(4)
    with al.trace() as t:
        w.chunk(2)[0].sin().sum().backward(retain_graph=True)
        torch.optim.SGD([w], lr=1).step()
    assert_close(stepped(t, w), w.grad)


def test_a_view_that_torch_refuses_is_the_users_error_and_no_fault_of_the_lens():
    x = leaf(4)
    with al.trace() as t:
        hidden = x * 2
        part, _ = hidden.chunk(2)
        hidden.relu_()
        with pytest.raises(RuntimeError, match="is a view and"):
            part.mul_(2)
        loss = hidden.sum()
    assert_close(stepped(t, x), torch.autograd.grad(loss, x)[0])
    assert "incomplete" not in t.report()


@pytest.mark.parametrize("scale", [1.0, 1e-4])
@pytest.mark.parametrize("how", ["second pass", "checkpoint"])
def test_a_gradient_of_nothing_but_rounding_error_is_not_taken_for_a_change(how, scale):
    def normalise(x):
        return F.batch_norm(x, None, None, training=True, eps=1e-12)

    x = leaf(7, 5)
    with al.trace() as t:
        if how == "checkpoint":
            normal = checkpoint(normalise, x * scale, use_reentrant=False)
        else:
            normal = normalise(x * scale)
            normal.sum().backward(retain_graph=True)
        normal.sum().backward()
    same, gradient = (x * scale).detach().requires_grad_(), leaf(7, 5).detach().sin()
    assert_close(
        t.node(normal).call(gradient)[0], torch.autograd.grad(normalise(same), same, gradient)[0]
    )


def test_arguments_that_are_no_tensors_are_kept_as_they_were():
    x, order, start = leaf(4, 3), np.array([0, 1]), torch.tensor(1)
    generator = torch.Generator().manual_seed(0)
    with al.trace() as t:
        hidden = x * 2
        hidden[order] = x[2:].sin()
        hidden[start:, 0] = x[0, 0]
        hidden[3].normal_(generator=generator)
        order[:], start = [1, 0], start.add_(1)
        loss = (hidden * torch.arange(12.0).view(4, 3)).sum()
    state = generator.get_state()
    assert_close(stepped(t, x), torch.autograd.grad(loss, x)[0])
    assert torch.equal(generator.get_state(), state)


class WrongTanhInPlace(TanhInPlace):
    backward = staticmethod(lambda ctx, grad: 2 * TanhInPlace.backward(ctx, grad))


@pytest.mark.parametrize(
    ("function", "status"), [(TanhInPlace, "agrees"), (WrongTanhInPlace, "disagrees")]
)
def test_a_function_that_wrote_into_a_view_is_checked(function, status):
    with al.trace() as t:
        hidden = leaf(4) * 0.5
        function.apply(hidden[1:])
        hidden.sum().backward()
    assert t.node("CopySlices").check().status == status


def test_the_first_faulty_step_of_a_loop_keeps_its_weights():
    w, x = leaf(3), leaf(3)
    first, optimizer = w.detach().clone(), torch.optim.SGD([w], lr=0.5, weight_decay=1)
    with al.trace() as t:
        for step in range(4):
            product = checkpoint(torch.mul, w, x, use_reentrant=False)
            (step * product.sum()).backward()
            torch.nn.utils.clip_grad_norm_([w], 1.0)
            optimizer.step()
            optimizer.zero_grad()
    assert_close(t.nodes[0].call()[1], first)


def test_an_explored_reentrant_checkpoint_says_that_it_hides_parameters():
    layer = torch.nn.Linear(3, 3)
    t = al.explore(checkpoint(layer, leaf(3), use_reentrant=True).sum())
    assert "parameters inside it" in t.report()
