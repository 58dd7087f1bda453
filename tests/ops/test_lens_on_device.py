"""Tracing, calling and stepping on each device, and what only a real GPU can show."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import autograd_lens as al
from autograd_lens.ops.statistics import measure

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def network(x, weight):
    hidden = F.conv2d(x, weight).tanh()
    large = al.ops.interpolate(hidden, scale_factor=2, mode="bicubic")
    return hidden, large, large.square().sum()


@pytest.fixture
def inputs(real_device):
    x = torch.randn(1, 2, 6, 6, dtype=torch.float64, device=real_device)
    return x, torch.randn(3, 2, 3, 3).to(x).requires_grad_()


def test_tracing_measures_the_real_gradient(inputs):
    (expected,) = torch.autograd.grad(network(*inputs)[2], inputs[1])
    with al.trace() as trace:
        network(*inputs)[2].backward()
    assert_close(inputs[1].grad, expected)
    (summary,) = trace.node(inputs[1])._record.incoming
    assert (summary.norm, summary.min) == pytest.approx(
        (expected.norm().item(), expected.min().item())
    )
    assert not [finding for finding in trace.findings if finding.severity != "note"]


def test_calling_a_node(inputs):
    with al.trace() as trace:
        hidden, large, loss = network(*inputs)
        loss.backward()
    grad = torch.randn_like(large)
    reference = F.interpolate(hidden, scale_factor=2, mode="bicubic")
    assert_close(trace.node(large).call(grad)[0], torch.autograd.grad(reference, hidden, grad)[0])


def test_stepping_to_the_end(inputs):
    with al.trace() as trace:
        loss = network(*inputs)[2]
        loss.backward()
    stepper = trace.stepper(loss)
    while not stepper.done:
        stepper.step()
    assert_close(stepper.grad(inputs[1]), inputs[1].grad)


@pytest.mark.gpu
@needs_gpu
def test_a_longer_graph_adds_no_synchronisation():
    def synchronisations(steps):
        x = torch.ones(5000, device="cuda", requires_grad=True)
        with al.trace(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                y = x
                for _ in range(steps):
                    y = y.sin()
                y.sum().backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(warning.message) for warning in caught)

    synchronisations(1)  # The first use of a kernel waits for its check.
    assert synchronisations(50) <= synchronisations(1)


@pytest.mark.gpu
@needs_gpu
def test_kernels_follow_the_current_stream():
    x = torch.zeros(1, 1, 100, 100, device="cuda")
    al.ops.summarize(al.ops.interpolate(x, 150, mode="bilinear"))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        measurement = measure(al.ops.interpolate(x.fill_(2), 150, mode="bilinear"))
    assert measurement.result()[1:3] == pytest.approx((2, 2))


@pytest.mark.gpu
@needs_gpu
def test_kernels_run_where_the_tensor_is():
    current = torch.cuda.current_device()
    for index in range(torch.cuda.device_count()):
        x = torch.full((1, 1, 4), 3.0, device=f"cuda:{index}")
        assert al.ops.summarize(al.ops.interpolate(x, 9)).mean == 3
        assert al.ops.backend(x.device) == "cuda"
    assert torch.cuda.current_device() == current
