import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from autograd_lens import LensError, ops
from autograd_lens.ops import twins
from autograd_lens.ops.arguments import PADDING_MODES, SAMPLING_MODES

every_option = pytest.mark.parametrize(
    "options",
    list(itertools.product(SAMPLING_MODES, PADDING_MODES, (False, True))),
    ids=lambda options: "-".join(map(str, options)),
)


def aten(image, grid, options):
    grid = grid.clone().requires_grad_()
    output = F.grid_sample(image, grid, *options)
    slopes = [torch.autograd.grad(c.sum(), grid, retain_graph=True)[0] for c in output.unbind(1)]
    return output.detach(), torch.stack(slopes, dim=1)


def assert_matches_aten(image, grid, options, device):
    tolerance = 1e-5 * max(image.shape[2:]) if image.dtype == torch.float32 else 1e-10
    actual = ops.grid_sample_field(image.to(device), grid.to(device), *options)
    assert_close(actual, aten(image, grid, options), rtol=0, atol=tolerance, check_device=False)


@every_option
def test_matches_aten(device, options):
    rng = random.Random(str(options))
    for dtype, reach in itertools.product((torch.float32, torch.float64), (0.6, 1.2, 5.0)):
        for most in (2, 25):
            batch, sizes = rng.randint(1, 3), [rng.randint(1, most) for _ in range(4)]
            image = torch.randn(batch, rng.randint(1, 3), *sizes[:2], dtype=dtype)
            grid = (torch.rand(batch, *sizes[2:], 2, dtype=dtype) * 2 - 1) * reach
            assert_matches_aten(image, grid, options, device)


@every_option
def test_takes_the_same_side_as_aten_on_kinks_and_ties(device, options):
    # With these sizes every position is exact, and lands on centres, edges and borders.
    size = 5 if options[2] else 4
    steps = torch.arange(-32, 33) / 8
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).unsqueeze(0)
    assert_matches_aten(torch.randn(1, 1, size, size), grid, options, device)


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize("sample", [ops.grid_sample_field, twins.grid_sample_field])
def test_the_identity_grid_rounds_as_in_aten(sample, padding_mode):
    for size, align_corners in itertools.product((7, 13, 30, 50), (False, True)):
        image, options = torch.randn(1, 1, size, size), ("bilinear", padding_mode, align_corners)
        grid = F.affine_grid(torch.eye(2, 3).unsqueeze(0), image.shape, align_corners)
        assert_close(sample(image, grid, *options), aten(image, grid, options), rtol=0, atol=1e-3)


def test_many_points_on_several_threads(device, threads):
    threads(2)
    image, grid = torch.randn(2, 2, 50, 60).double(), torch.randn(2, 101, 99, 2).double() * 0.4
    assert_matches_aten(image, grid, ("bicubic", "reflection", False), device)


def test_the_worked_example(device):
    image = torch.tensor([[[[1.0, 2], [3, 5]]]], device=device)
    output, field = ops.grid_sample_field(image, image.new_zeros(1, 1, 1, 2), align_corners=True)
    assert (output.item(), field.flatten().tolist()) == (2.75, [0.75, 1.25])


@every_option
def test_wild_points_stay_in_bounds_and_to_themselves(device, options):
    image, grid = torch.randn(1, 2, 5, 6, device=device), torch.rand(1, 1, 20, 2, device=device)
    calm = ops.grid_sample_field(image, grid, *options)
    grid[0, 0, :3, 0] = torch.tensor([math.nan, math.inf, -math.inf])
    grid[0, 0, 3:7, 1] = torch.tensor([3e38, -3e38, 1e10, -3e9])
    for result, before in zip(ops.grid_sample_field(image, grid, *options), calm, strict=True):
        assert result[:, :, :, :3].isnan().all()
        assert result[:, :, :, 3:].isfinite().all()
        assert_close(result[:, :, :, 7:], before[:, :, :, 7:])


@every_option
def test_a_nan_pixel_reaches_no_more_outputs_than_in_aten(device, options):
    image, grid = torch.randn(1, 1, 7, 7), torch.rand(1, 12, 12, 2) * 3 - 1.5
    image[0, 0, 0, 0] = image[0, 0, 4, 3] = math.nan
    output, field = ops.grid_sample_field(image.to(device), grid.to(device), *options)
    expected = F.grid_sample(image, grid, *options).isnan()
    assert torch.equal(output.isnan().cpu(), expected)
    assert not field.cpu()[~expected].isnan().any()


def test_layouts_dtypes_and_empty_tensors(device):
    image, grid = torch.randn(2, 3, 6, 7), torch.rand(2, 2, 5, 4).permute(0, 2, 3, 1)
    options = ("bicubic", "border", True)
    assert_matches_aten(image.contiguous(memory_format=torch.channels_last), grid, options, device)
    image, grid = image.to(device), grid.to(device)
    for dtype in (torch.float16, torch.bfloat16):
        low = image.to(dtype), grid.to(dtype)
        wide = ops.grid_sample_field(low[0].float(), low[1].float(), *options)
        assert_close(ops.grid_sample_field(*low, *options), [t.to(dtype) for t in wide])
    for empty in ((image[:0], grid[:0]), (image[:, :0], grid), (image, grid[:, :0])):
        output, field = ops.grid_sample_field(*empty)
        assert field.shape == (*output.shape, 2) == (*empty[0].shape[:2], *empty[1].shape[1:])


@every_option
def test_derivatives_of_any_order(real_device, options):
    image = torch.randn(2, 2, 4, 3, dtype=torch.float64)
    grid = torch.rand(2, 2, 3, 2, dtype=torch.float64) * 3 - 1.5
    inputs = [tensor.to(real_device).requires_grad_() for tensor in (image, grid)]

    def run(image, grid):
        return ops.grid_sample_field(image, grid, *options)

    checks = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(run, inputs, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(run, inputs, **checks)


@every_option
def test_the_gradient_of_the_output_is_atens_even_beside_a_nan(options):
    image, grid = torch.randn(1, 2, 6, 6).double(), torch.rand(1, 5, 5, 2).double() * 3 - 1.5
    image[0, 0, 2, 2] = math.nan
    inputs = image.requires_grad_(), grid.requires_grad_()
    grad = torch.randn(1, 2, 5, 5).double()
    actual = torch.autograd.grad(ops.grid_sample_field(*inputs, *options)[0], inputs, grad)
    expected = torch.autograd.grad(F.grid_sample(*inputs, *options), inputs, grad)
    assert_close(actual, expected, equal_nan=True)


def test_bad_arguments():
    image, grid = torch.ones(1, 1, 4, 4), torch.zeros(1, 2, 2, 2)
    for arguments, message in [
        ((image[0], grid), "height, width"),
        ((image[..., :0], grid), "at least one pixel"),
        ((image, grid[..., :1]), r"Pass \(1, height, width, 2\)"),
        ((image, grid.expand(2, -1, -1, -1)), r"Pass \(1, height, width, 2\)"),
        ((image, grid.double()), r"grid.to\(input\)"),
        ((image, grid.to("meta")), r"grid.to\(input\)"),
        ((image, None), "is a NoneType"),
        ((image, grid, "linear"), "Choose one of"),
        ((image, grid, "bilinear", "wrap"), "Choose one of"),
    ]:
        with pytest.raises(LensError, match=message):
            ops.grid_sample_field(*arguments)
