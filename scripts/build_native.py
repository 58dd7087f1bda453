"""The hatch build hook that compiles the operators into the wheel."""

from __future__ import annotations

import os
import platform
import re
import runpy
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging import tags

# Loaded by path, because importing the package needs torch and the build environment has none.
COMPILER = "autograd_lens/ops/compiler.py"
OLDEST_MACOS = "11.0"
OLDEST_GLIBC = 28
"""torch's own wheels are manylinux_2_28, which allows these versions of libstdc++ and libgcc."""
_ALLOWED_THERE = {b"GLIBCXX_3.4.": 24, b"CXXABI_1.3.": 11, b"GCC_": 7}


class NativeBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            return
        root = Path(self.root).resolve()
        compiler = runpy.run_path(str(root / COMPILER))
        if sys.platform == "darwin":
            os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", OLDEST_MACOS)
        try:
            libraries = compiler["build"]()
        except compiler["BuildError"] as error:
            print(f"{error}\nautograd_lens will use its plain-torch operators.", file=sys.stderr)
            return
        build_data["artifacts"] += [f"/{path.relative_to(root).as_posix()}" for path in libraries]
        # The libraries use neither Python's ABI nor torch's, so one wheel serves every version.
        tag = platform_tag(libraries, compiler["architecture"]())
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")


def platform_tag(libraries: Sequence[Path], architecture: str) -> str:
    """What the libraries need, in a form that pip and PyPI accept.

    Python's own platform will not do: it says ``linux``, or ``universal2`` for one architecture.
    """
    if sys.platform == "darwin":
        major, minor = map(int, f"{os.environ['MACOSX_DEPLOYMENT_TARGET']}.0".split(".")[:2])
        # Since macOS 11, pip knows only whole versions.
        version = f"10_{minor}" if major == 10 else f"{major + (minor > 0)}_0"
        return f"macosx_{version}_{'x86_64' if architecture == 'x86_64' else 'arm64'}"
    library, version = platform.libc_ver()
    if library == "glibc" and architecture in ("x86_64", "aarch64"):
        return f"manylinux_2_{_glibc_needed(libraries, int(version.split('.')[1]))}_{architecture}"
    musl = (tag for tag in tags.platform_tags() if tag.startswith("musllinux"))
    return next(musl, re.sub("[-.]", "_", sysconfig.get_platform()))


def _glibc_needed(libraries: Sequence[Path], here: int) -> int:
    """From the names of the symbol versions that the libraries ask for."""
    contents = b"".join(path.read_bytes() for path in libraries)

    def newest(prefix: bytes) -> int:
        return max(map(int, re.findall(rb"\0%b(\d+)" % re.escape(prefix), contents)), default=0)

    if any(newest(prefix) > allowed for prefix, allowed in _ALLOWED_THERE.items()):
        return here
    return min(here, max(OLDEST_GLIBC, newest(b"GLIBC_2.")))
