"""The JavaScript that `labextension/build.mjs` puts into the package."""

from __future__ import annotations

from pathlib import Path

from autograd_lens.errors import UnavailableError

STATIC = Path(__file__).resolve().parent.parent / "static"


def read_bundle(name: str) -> str:
    path = STATIC / f"{name}.js"
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        raise UnavailableError(
            f"{path} is missing. Install autograd-lens again or, in a clone, run `make setup`."
        ) from None
