"""Each claim about Pillow, OpenCV or a convolution, against the real thing."""

import random

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from autograd_lens.plots.kernel import libraries
from autograd_lens.plots.kernel.convolution import convolution_code
from autograd_lens.plots.kernel.resize import Resize
from tests.plots.reference import close, resize_settings


def resize_of(in_size, out_size, mode, aligned=False, antialias=False, scale_factor=None):
    return Resize.checked(
        in_size,
        out_size,
        mode,
        scale_factor=scale_factor,
        align_corners=aligned,
        antialias=antialias,
        recompute_scale_factor=None,
        device=torch.device("cpu"),
    )


def by_pillow(image, size, name):
    return np.asarray(Image.fromarray(image).resize(size[::-1], getattr(Image, name)))


def by_opencv(image, size, name):
    return cv2.resize(image, size[::-1], interpolation=getattr(cv2, name))


LIBRARIES = [(libraries.pillow, by_pillow), (libraries.opencv, by_opencv)]


def random_targets():
    draw = random.Random(0)
    yield from [((16, 16), (8, 8), None), ((12, 9), (4, 3), None), ((4, 5), (8, 20), None)]
    for _ in range(80):
        in_size = (draw.randint(2, 24), draw.randint(2, 24))
        yield in_size, (draw.randint(2, 24), draw.randint(2, 24)), None
    for _ in range(20):
        yield (draw.randint(6, 24),) * 2, None, draw.choice([0.4, 0.5, 0.7, 1.5, 2.0, 2.3])


@pytest.mark.parametrize(("judge", "resize_with"), LIBRARIES)
@pytest.mark.parametrize(("mode", "aligned", "antialias"), resize_settings())
def test_every_verdict_holds_in_the_library(judge, resize_with, mode, aligned, antialias):
    generator, decided = np.random.default_rng(0), 0
    for in_size, out_size, factor in random_targets():
        resize = resize_of(in_size, out_size, mode, aligned, antialias, factor)
        verdict = judge(resize)
        if verdict.equal is not None:
            image = generator.random(in_size, dtype=np.float32)
            ours = F.interpolate(torch.tensor(image).double()[None, None], **resize.keywords())
            theirs = resize_with(image, resize.out_size, verdict.filter.partition(".")[2])
            error = np.abs(ours[0, 0].numpy() - theirs).max()
            assert (error < 1e-5) == verdict.equal, (resize, verdict, error)
            decided += 1
    assert decided >= 20


@pytest.mark.parametrize(
    ("mode", "antialias", "pillow", "opencv"),
    [
        ("nearest", False, False, True),
        ("nearest-exact", False, True, True),
        ("bilinear", False, False, True),
        ("bilinear", True, True, False),
        ("bicubic", False, False, True),
        ("bicubic", True, True, False),
        ("area", False, True, True),
    ],
)
def test_verdicts_on_halving(mode, antialias, pillow, opencv):
    resize = resize_of(16, 8, mode, antialias=antialias)
    assert (libraries.pillow(resize).equal, libraries.opencv(resize).equal) == (pillow, opencv)


def run(code, x):
    namespace = {"torch": torch, "F": F, "x": x}
    exec(code, namespace)
    return namespace["y"]


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_convolution_gives_the_resize_borders_included(dimensions):
    generator = torch.Generator().manual_seed(0)
    for mode, aligned, antialias in resize_settings(dimensions):
        for small, large in [
            ((4, 3, 4), (8, 9, 8)),
            ((2, 2, 2), (8, 8, 8)),
            ((3, 3, 3), (3, 3, 3)),
        ]:
            for sizes in [(small, large), (large, small)]:
                in_size, out_size = ([n + aligned for n in size[:dimensions]] for size in sizes)
                resize = resize_of(in_size, out_size, mode, aligned, antialias)
                code = convolution_code(resize)
                assert code, resize
                x = torch.rand(2, 3, *in_size, dtype=torch.float64, generator=generator)
                close(run(code, x), F.interpolate(x, **resize.keywords()), 1e-7)


@pytest.mark.parametrize(("in_size", "out_size"), [(9, 4), (4, 6), ((8, 4), (4, 8)), (2000, 2)])
def test_no_convolution_is_offered_where_there_is_none(in_size, out_size):
    assert convolution_code(resize_of(in_size, out_size, "bicubic")) is None
