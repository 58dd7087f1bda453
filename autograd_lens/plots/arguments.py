"""Checks on what users pass to the explorers, from Python or from a control."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import torch

from autograd_lens.errors import ArgumentError

DeviceLike = torch.device | str | int | None


class SettingError(ArgumentError):
    """A refused value, which a page words with its control's label in place of the Python name."""

    def __init__(self, name: str, problem: str, problem_of_control: str = "") -> None:
        super().__init__(f"{name} {problem}")
        self.problem_of_control = problem_of_control or problem.replace("not None", "not empty")


def whole(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise SettingError(name, f"must be a whole number, not {value!r}.")
    if not low <= int(value) <= high:
        raise SettingError(name, f"must be from {low} to {high}, not {value}.")
    return int(value)


def real(name: str, value: Any, *, positive: bool = False) -> float:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise SettingError(name, f"must be a finite number, not {value!r}.")
    if positive and value <= 0:
        raise SettingError(name, f"must be above zero, not {value}.")
    return float(value)


def reals(name: str, value: Any, count: int) -> tuple[float, ...]:
    entries = value.tolist() if hasattr(value, "tolist") else value
    entries = entries if isinstance(entries, list | tuple) else [entries]
    if len(entries) != count:
        wanted = "one number" if count == 1 else f"{count} numbers"
        raise SettingError(name, f"must be {wanted}, not {value!r}.")
    return tuple(real(name, entry) for entry in entries)


def flag(name: str, value: Any) -> bool:
    if value is not None and not isinstance(value, bool):
        raise SettingError(name, f"must be True or False, not {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(name, f"must be one of {', '.join(choices)}; got {value!r}.")
    return value


def known_settings(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise ArgumentError(f"There is no setting {name!r}. Choose from {', '.join(known)}.")


def available_devices() -> list[str]:
    return ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


def resolve_device(device: DeviceLike, like: torch.Tensor | None = None) -> torch.device:
    """The device to compute on: the one asked for, else the tensor's, else the CPU."""
    try:
        chosen = torch.device(
            device if device is not None else "cpu" if like is None else like.device
        )
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"{device!r} is not a device here. Pass 'cpu' or 'cuda'.") from error
    if device is None and chosen.type not in ("cpu", "cuda"):
        # Other accelerators lack float64, which the weights are computed in.
        return torch.device("cpu")
    if chosen.type == "cpu":
        return torch.device("cpu")
    if chosen.type == "cuda" and chosen.index is None and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if str(chosen) not in available_devices():
        raise ArgumentError(
            f"Device {chosen} is not available. Choose from {', '.join(available_devices())}."
        )
    return chosen


def private_copy(name: str, value: Any, device: torch.device) -> torch.Tensor:
    """A dense, real copy that shares neither memory nor history with the user's tensor."""
    try:
        tensor = torch.as_tensor(value).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{name} must be a tensor, not {type(value).__name__}.") from error
    if tensor.is_complex() or tensor.is_meta or tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentError(f"{name} must be a dense tensor that holds real values.")
    if tensor.numel() == 0:
        raise ArgumentError(f"{name} has shape {tuple(tensor.shape)}, so there is nothing to plot.")
    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return tensor.to(device, dtype, copy=True)
