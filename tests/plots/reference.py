"""torch's own answers, and ways to read numbers back out of a figure."""

import numpy as np
import torch
import torch.nn.functional as F

from autograd_lens.plots.kernel.resize import modes_for, refusal


def resize_settings(dimensions=2):
    """Every (mode, align_corners, antialias) that the installed torch takes."""
    return [
        (mode, aligned, antialias)
        for mode in modes_for(dimensions)
        for aligned in (False, True)
        for antialias in (False, True)
        if not refusal(mode, dimensions, aligned, antialias)
    ]


def torch_matrix(in_size, out_size, mode, aligned=False, antialias=False, scale_factor=None):
    """W along the width, from ATen's forward on one-hot images."""
    others = {"linear": 0, "trilinear": 2}.get(mode, 1)
    images = torch.eye(in_size, dtype=torch.float64).view(in_size, 1, *[1] * others, in_size)
    target = (
        {"scale_factor": (*[1.0] * others, scale_factor)}
        if scale_factor
        else {"size": (*[1] * others, out_size)}
    )
    flags = {"align_corners": aligned or None, "antialias": antialias}
    return F.interpolate(images, mode=mode, **target, **flags).reshape(in_size, -1).T


def close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=0, atol=tolerance)


def trace(figure, **properties):
    (found,) = (each for each in figure["data"] if properties.items() <= _plain(each).items())
    return found


def _plain(each):
    return {key: value for key, value in each.items() if isinstance(value, str)}


def facts(explorer):
    page = explorer._model.page()
    listed = [*page.facts, *(fact for card in page.cards for fact in card.facts)]
    return {fact.label: fact.value for fact in listed}


def drawn(explorer):
    return explorer._model.page().figures


def assert_arrows(arrows, tails, gradients):
    """Each nonzero gradient has an arrow along it; all but the clipped ones share one scale."""
    moving = np.abs(gradients).max(axis=1) > 0
    corners = np.stack([arrows["x"], arrows["y"]], axis=1).reshape(-1, 6, 2)
    close(corners[:, 0], tails[moving], 1e-6)
    shafts, gradients = corners[:, 1] - corners[:, 0], gradients[moving]
    shafts, gradients = (each[np.abs(gradients).max(axis=1) > 1e-9] for each in (shafts, gradients))
    if len(shafts):
        scales = (shafts * gradients).sum(axis=1) / (gradients**2).sum(axis=1)
        assert (scales > 0).all()
        close(shafts, gradients * scales[:, None], 1e-6)
        assert np.isclose(scales, scales.max(), rtol=1e-4).mean() >= 0.6
