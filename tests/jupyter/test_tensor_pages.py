import numpy as np
import pytest
import torch

from autograd_lens import LensError
from autograd_lens.render.tensor_pages import tensor_page


def test_a_page_is_the_slice_that_was_asked_for():
    tensor = torch.arange(120.0).view(2, 3, 4, 5).transpose(0, 1)
    page = tensor_page(tensor, [2, 1])
    assert page.printed
    np.testing.assert_array_equal(page.values, tensor[2, 1])


@pytest.mark.parametrize("index", [[2], [-1], [], [0, 0], [0.5]])
def test_a_slice_that_does_not_exist_is_refused(index):
    with pytest.raises(LensError, match="no slice"):
        tensor_page(torch.ones(2, 3, 3), index)


def test_thinning_keeps_a_lone_spike_and_a_lone_nan():
    tensor = torch.full((3, 1000, 700), 0.5)
    tensor[1, 501, 301], tensor[1, 999, 699] = -9, torch.nan
    page = tensor_page(tensor)
    assert (page.index, page.block, page.values.shape) == ([1], (4, 3), (250, 234))
    assert page.values[125, 100] == -9
    assert np.isnan(page.values[-1, -1])


def test_the_histogram_counts_the_finite_values_of_the_whole_tensor():
    tensor = torch.randn(3, 40, 40, generator=torch.Generator().manual_seed(0)).double()
    tensor[0, 0, 0] = torch.inf
    counts, _ = np.histogram(tensor[tensor.isfinite()].numpy(), bins=41)
    assert tensor_page(tensor).histogram.counts == counts.tolist()


@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        (torch.tensor(2.5, requires_grad=True), [[2.5]]),
        (torch.tensor([True, False]), [[1, 0]]),
        (torch.tensor([1.5], dtype=torch.bfloat16), [[1.5]]),
        (torch.eye(2).to_sparse(), [[1, 0], [0, 1]]),
        (torch.ones(0, 3), []),
    ],
)
def test_any_kind_of_tensor_has_a_page(tensor, values):
    assert tensor_page(tensor).values.tolist() == values


def test_complex_numbers_keep_both_parts():
    page = tensor_page(torch.tensor([1 + 2j]).conj())
    assert (page.values.tolist(), page.imaginary.tolist()) == ([[1]], [[-2]])


def test_a_meta_tensor_says_that_it_has_no_values():
    with pytest.raises(LensError, match="no values"):
        tensor_page(torch.ones(2, device="meta"))
