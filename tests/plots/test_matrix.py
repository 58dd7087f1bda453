import subprocess
import sys

import pytest
import torch

import autograd_lens as al
from tests.plots.reference import close, resize_settings, torch_matrix

SETTINGS = [*resize_settings(), ("linear", True, False), ("trilinear", False, False)]


@pytest.mark.parametrize(("mode", "aligned", "antialias"), SETTINGS)
def test_matrix_is_what_torch_applies(mode, aligned, antialias):
    flags = {"align_corners": aligned, "antialias": antialias}
    for in_size, out_size in [(8, 4), (5, 13), (7, 7), (1, 3), (6, 1), (40, 9)]:
        matrix = al.interpolation_matrix(in_size, out_size, mode, **flags)
        assert matrix.dtype == torch.float64
        close(matrix, torch_matrix(in_size, out_size, mode, aligned, antialias))
    for factor in (0.6, 1.7, 3.0):
        matrix = al.interpolation_matrix(7, mode=mode, scale_factor=factor, **flags)
        close(matrix, torch_matrix(7, None, mode, aligned, antialias, factor))


def test_recomputed_scale_factor_goes_by_the_sizes():
    matrix = al.interpolation_matrix(7, scale_factor=0.6, recompute_scale_factor=True)
    close(matrix, torch_matrix(7, 4, "bicubic"))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((0, 4), {}, "in_size must be from 1"),
        ((4, 2.5), {}, "out_size must be a whole number"),
        ((4,), {}, "either out_size or scale_factor"),
        ((4, 2), {"scale_factor": 2}, "either out_size or scale_factor"),
        ((4,), {"scale_factor": 0.1}, "must leave from 1"),
        ((4,), {"scale_factor": float("nan")}, "finite number"),
        ((4, 2, "cubic"), {}, "mode must be one of"),
        ((4, 2, "nearest"), {"align_corners": True}, "torch refuses.*align_corners"),
        ((4, 2, "area"), {"antialias": True}, "torch refuses.*Anti-alias"),
        (((4, 4), 2), {}, "of one axis"),
        ((60_000, 60_000), {}, "over 2 GB"),
        ((4, 2), {"device": "gpu"}, "not a device"),
        ((4, 2), {"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_arguments_are_explained(arguments, keywords, message):
    with pytest.raises(al.LensError, match=message):
        al.interpolation_matrix(*arguments, **keywords)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("mode", "aligned", "antialias"), SETTINGS)
def test_matrix_on_cuda(mode, aligned, antialias):
    flags = {"align_corners": aligned, "antialias": antialias}
    matrix = al.interpolation_matrix(13, 5, mode, **flags, device="cuda")
    assert matrix.is_cuda
    close(matrix.cpu(), torch_matrix(13, 5, mode, aligned, antialias))


def test_matrix_needs_torch_alone():
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['numpy', 'plotly', 'anywidget', 'matplotlib']))\n"
        "import autograd_lens as al\n"
        "print(al.interpolation_matrix(2, 1, 'bilinear').tolist())"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "[[0.5, 0.5]]", result.stderr
