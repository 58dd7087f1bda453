"""The hatch build hook that compiles the operators into the wheel."""

from __future__ import annotations

import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Loaded by path, because importing the package needs torch and the build environment has none.
COMPILER = "autograd_lens/ops/compiler.py"


class NativeBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            return
        root = Path(self.root).resolve()
        compiler = runpy.run_path(str(root / COMPILER))
        try:
            libraries = compiler["build"]()
        except compiler["BuildError"] as error:
            print(f"{error}\nautograd_lens will use its plain-torch operators.", file=sys.stderr)
            return
        build_data["artifacts"] += [f"/{path.relative_to(root).as_posix()}" for path in libraries]
        # The libraries use neither Python's ABI nor torch's, so one wheel serves every version.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
