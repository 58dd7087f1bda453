"""Whether a resize equals Pillow's or OpenCV's, on floating-point images."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from autograd_lens.plots.kernel.resize import LINEAR, Axis, Resize


@dataclass(frozen=True)
class Verdict:
    equal: bool | None
    """None where it hangs on the library's rounding, or where there is no rule."""
    filter: str
    """The library's filter that was compared."""
    reason: str


def pillow(resize: Resize) -> Verdict:
    if resize.dimensions == 3:
        return Verdict(False, "", "Pillow resizes no volumes.")
    if resize.mode in ("nearest", "nearest-exact"):
        return _nearest(resize, "Image.NEAREST", centred=True)
    if resize.mode == "area":
        return _area(resize, "Image.BOX", "It takes the pixels whose centres lie in the window.")
    name = "BILINEAR" if resize.mode in LINEAR else resize.mode.upper()
    return _filtered(resize, f"Image.{name}", antialias=True)


def opencv(resize: Resize) -> Verdict:
    if resize.dimensions == 3:
        return Verdict(False, "", "OpenCV resizes no volumes.")
    if resize.mode == "nearest":
        return _nearest(resize, "cv2.INTER_NEAREST", centred=False)
    if resize.mode == "nearest-exact":
        return _nearest(resize, "cv2.INTER_NEAREST_EXACT", centred=True)
    if resize.mode == "area":
        return _area(resize, "cv2.INTER_AREA", "It weighs each pixel by its overlap.")
    if resize.mode == "lanczos":
        trivial = all(axis.in_size in (1, axis.out_size) for axis in resize.axes)
        reason = "It has four lobes and is never widened; torch's has three."
        return Verdict(None if trivial else False, "cv2.INTER_LANCZOS4", reason)
    name = "LINEAR" if resize.mode in LINEAR else "CUBIC"
    return _filtered(resize, f"cv2.INTER_{name}", antialias=False)


def _filtered(resize: Resize, name: str, *, antialias: bool) -> Verdict:
    """Both libraries place samples by the sizes. Pillow always antialiases, and OpenCV never."""
    mode = "bilinear" if resize.mode in LINEAR else resize.mode
    theirs = {
        axis: Axis(axis.in_size, axis.out_size, mode, False, antialias, None, 2, axis.device)
        for axis in resize.axes
    }
    if all(ours.acts_like(other) for ours, other in theirs.items()):
        return Verdict(True, name, "The same weights, up to rounding.")
    needs = []
    if resize.antialias != antialias:
        needs.append(f"antialias={antialias}")
    if resize.align_corners:
        needs.append("align_corners=False")
    if not all(axis.acts_like(replace(axis, scale_factor=None)) for axis in resize.axes):
        needs.append("a size rather than a scale factor")
    return Verdict(False, name, f"To match it, use {' and '.join(needs or ['a size'])}.")


def _nearest(resize: Resize, name: str, *, centred: bool) -> Verdict:
    on_boundary = False
    for axis in dict.fromkeys(resize.axes):
        pixels = torch.arange(axis.in_size, dtype=torch.float64, device=axis.device)
        ours = axis.apply(pixels[None])[0].long()
        # Positions in whole numbers, as multiples of 1 / (2 out_size) of an input pixel.
        position = (2 * torch.arange(axis.out_size, device=axis.device) + centred) * axis.in_size
        exact, rest = position // (2 * axis.out_size), position % (2 * axis.out_size)
        # A step that binary fractions hold leaves nothing to rounding.
        binary = axis.in_size * 256 % axis.out_size == 0
        tied = (rest == 0) & (position > 0) & (not binary)
        if ((ours != exact) & ~(tied & (ours == exact - 1))).any():
            mode = "nearest-exact" if centred else "nearest"
            remedy = f'mode="{mode}"' if resize.mode != mode else "a size, not a scale factor"
            hint = (
                f" It is closest to {remedy}." if resize.mode != mode or axis.scale_factor else ""
            )
            return Verdict(False, name, f"It picks other pixels.{hint}")
        on_boundary |= bool(tied.any())
    if on_boundary:
        reason = "The same rule, but rounding decides the samples that fall between two pixels."
        return Verdict(None, name, reason)
    return Verdict(True, name, "It picks the same pixels.")


def _area(resize: Resize, name: str, difference: str) -> Verdict:
    sizes = list(zip(resize.in_size, resize.out_size, strict=True))
    if all(before % after == 0 for before, after in sizes):
        return Verdict(True, name, "The same means over whole blocks.")
    if all(before >= after for before, after in sizes):
        return Verdict(False, name, f"{difference} torch counts every touched pixel in full.")
    return Verdict(None, name, "They are known to agree only when shrinking by a whole factor.")
