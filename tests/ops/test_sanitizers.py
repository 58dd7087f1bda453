"""Runs the kernels' tests again under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from autograd_lens.ops import compiler, native
from tests.ops.emulation import build_fake_driver

HERE = Path(__file__).parent
FLAGS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
*NARROWER, WIDEST = (path.stem.removeprefix("liblens-") for path in native.runnable_libraries())


def runtime_library(name):
    command = [*compiler.compiler_command(), f"-print-file-name={name}"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer runtime")
@pytest.mark.parametrize(
    "backend",
    [WIDEST, *(pytest.param(name, marks=pytest.mark.slow) for name in (*NARROWER, "emulated"))],
)
def test_kernels_are_clean(backend, tmp_path):
    if backend == "emulated":
        build_fake_driver(tmp_path, FLAGS)
    else:
        sources = sorted(compiler.SOURCES.glob("*.cpp"))
        flags = [*compiler.INSTRUCTION_SETS[backend], *FLAGS]
        compiler.compile_library(sources, compiler.library_path(backend, tmp_path), flags)
    environment = {
        **os.environ,
        "LD_PRELOAD": f"{runtime_library('libasan.so')} {runtime_library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "LENS_TEST_BUILDS": str(tmp_path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
    }
    files = [HERE / f"test_{op}.py" for op in ("summarize", "interpolate", "grid_sample_field")]
    options = ["-qsx", "-o", "addopts=--import-mode=importlib", f"--confcutdir={HERE}"]
    command = [sys.executable, "-m", "pytest", *options, "-k", backend, *files]
    outcome = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout[-2000:] + outcome.stderr[:6000]
