"""Compiles csrc/ into one shared library for each instruction set.

Separate libraries keep the linker from merging a wide copy of an inline function into code that
must run anywhere. This file needs only the standard library, because the wheel's build hook runs
it where there is no torch. Run it as a script to build in place, or into a given folder.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
SOURCES = PACKAGE / "csrc"

INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
"""Compiler flags, in the order of ``lens_cpu_level`` in csrc/runtime.cpp."""

_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"]
_ARITHMETIC = ["-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing"]


class BuildError(Exception):
    """There is no compiler, or it failed."""


def is_supported() -> bool:
    """The sources use GCC's and Clang's vector extensions, which Windows's compiler lacks."""
    return sys.platform != "win32"


def library_path(instruction_set: str, folder: Path = PACKAGE) -> Path:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return folder / f"liblens-{instruction_set}.{suffix}"


def compile_library(sources: Sequence[Path], target: Path, flags: Sequence[str] = ()) -> Path:
    partial = target.with_name(f"{os.getpid()}-{target.name}")
    command = [
        *compiler_command(),
        *_FLAGS,
        *_ARITHMETIC,
        *flags,
        *map(str, sources),
        "-o",
        str(partial),
    ]
    _run(command)
    # Renaming leaves the old file intact for processes that have it loaded.
    return partial.replace(target)


def _run(command: list[str]) -> str:
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{shlex.join(command)} failed:\n{error.stderr}") from None
    except OSError as error:
        raise BuildError(f"Could not run {command[0]}: {error}") from None


def architecture() -> str:
    """What the compiler builds for, such as ``x86_64``. It may be a cross-compiler."""
    return _run([*compiler_command(), "-dumpmachine"]).partition("-")[0]


def build(folder: Path = PACKAGE) -> list[Path]:
    """Compile every library that this architecture can use into ``folder``."""
    is_x86 = architecture() in ("x86_64", "amd64")
    sources = sorted(SOURCES.glob("*.cpp"))

    def build_one(name: str) -> Path:
        return compile_library(sources, library_path(name, folder), INSTRUCTION_SETS[name])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(build_one, INSTRUCTION_SETS if is_x86 else ["baseline"]))


def compiler_command() -> list[str]:
    if not is_supported():
        raise BuildError("There are no compiled CPU operators for Windows.")
    if chosen := os.environ.get("CXX"):
        return shlex.split(chosen)
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError("Found no C++ compiler. Install g++ or clang++, or set CXX.")


if __name__ == "__main__":
    try:
        print(*build(*map(Path, sys.argv[1:])), sep="\n")
    except BuildError as failure:
        sys.exit(str(failure))
