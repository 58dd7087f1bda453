"""Sharded training and offloading take a tensor's memory away between its uses."""

import pytest
import torch
from torch import nn

from tests.real_code.harness import alarms, assert_identical, notes, traced_unchanged


def free_storage(tensor):
    numbers, storage = tensor.detach().clone(), tensor.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0)

    def restore(_=None):
        storage.resize_(size)
        tensor.data.copy_(numbers)

    return restore


def swap_data(tensor):
    numbers, tensor.data = tensor.data, torch.empty(0)
    return lambda _=None: setattr(tensor, "data", numbers)


@pytest.mark.parametrize("retain", [False, True])
@pytest.mark.parametrize("width", [4, 80])
@pytest.mark.parametrize("take_away", [free_storage, swap_data])
def test_a_weight_that_is_there_only_while_its_node_runs(take_away, width, retain):
    kept = {}

    def program():
        weight = nn.Parameter(torch.randn(width, width))
        x = torch.randn(3, width, requires_grad=True)
        product = x @ weight
        product.register_hook(take_away(weight))
        product.sin().sum().backward(retain_graph=retain)
        take_away(weight)
        kept.update(x=x, weight=weight)
        return x.grad, weight.grad

    t = traced_unchanged(program)
    assert not alarms(t)
    stepper = t.stepper()
    stepper.run()
    assert_identical(stepper.grad(kept["x"]), kept["x"].grad)


def test_calls_on_a_tensor_without_memory_do_not_read_it():
    def program():
        weight = nn.Parameter(torch.randn(6))
        restore = free_storage(weight)
        like = torch.ones_like(weight.detach())
        restore()
        (weight * like).sum().backward()
        return weight.grad

    assert not alarms(traced_unchanged(program))


def test_batched_gradients_that_reach_the_users_code_are_no_fault():
    def program():
        x = torch.randn(3, dtype=torch.float64, requires_grad=True)
        return torch.autograd.gradcheck(torch.sin, x, check_batched_grad=True)

    assert "fault" not in notes(traced_unchanged(program))
