"""What differs on macOS and Windows, imitated on this machine."""

import ctypes
import functools
import multiprocessing
import os
import platform
import runpy
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from autograd_lens.ops import backends, forks
from autograd_lens.ops.cuda import driver, nvrtc

HOOK = Path(__file__).parents[2] / "scripts" / "build_native.py"


@pytest.fixture
def loaded(monkeypatch):
    """On an imitated Windows, the names of the libraries that are loaded."""
    names = []

    def load(path):
        names.append(Path(path).name)
        if not os.path.exists(path):
            raise FileNotFoundError(path)
        return SimpleNamespace(nvrtcGetErrorString=SimpleNamespace())

    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(ctypes, "CDLL", load)
    return names


@pytest.mark.parametrize(
    ("folder", "cuda", "names"),
    [
        ("torch/lib", "12.8", ["nvrtc-builtins64_128.dll", "nvrtc64_120_0.dll"]),
        ("nvidia/cu13/bin/x86_64", "13.0", ["nvrtc-builtins64_130.dll", "nvrtc64_130_0.dll"]),
    ],
)
def test_windows_finds_nvrtc(loaded, monkeypatch, tmp_path, folder, cuda, names):
    (tmp_path / folder).mkdir(parents=True)
    for name in (*names, "nvrtc64_120_0.alt.dll"):
        (tmp_path / folder / name).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "torch" / "__init__.py"))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    nvrtc._library.__wrapped__()
    assert loaded == names


def test_windows_asks_for_its_own_driver(loaded):
    with pytest.raises(nvrtc.CudaError, match=r"nvcuda\.dll"):
        driver.Gpu(0)


def test_windows_is_not_told_to_install_a_compiler(loaded):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert backends.native_kernels.__wrapped__() is None
    assert (caught, loaded) == ([], [])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_without_proc_only_a_forked_process_counts_as_forked(monkeypatch, tmp_path):
    def exit_with_answer(imported_after_the_fork):
        if imported_after_the_fork:
            forks._IMPORTED_BY = os.getpid()
        os._exit(7 * forks.may_be_forked())

    monkeypatch.setattr(forks, "Path", lambda path: tmp_path / "absent")
    assert not forks.may_be_forked()
    for late in (False, True):
        child = multiprocessing.get_context("fork").Process(
            target=functools.partial(exit_with_answer, late)
        )
        child.start()
        child.join()
        assert child.exitcode == 7


@pytest.mark.parametrize(
    ("target", "architecture", "tag"),
    [
        ("11.0", "arm64", "macosx_11_0_arm64"),
        ("13.4", "aarch64", "macosx_14_0_arm64"),
        ("10.15", "x86_64", "macosx_10_15_x86_64"),
        ("15", "x86_64", "macosx_15_0_x86_64"),
    ],
)
def test_a_mac_wheel_claims_one_architecture(monkeypatch, target, architecture, tag):
    platform_tag = runpy.run_path(str(HOOK))["platform_tag"]
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", target)
    assert platform_tag([], architecture) == tag


@pytest.mark.parametrize(
    ("symbols", "minor"),
    [("GLIBC_2.14 GLIBCXX_3.4.22", 28), ("GLIBC_2.2.5 GLIBC_2.32", 32), ("GLIBCXX_3.4.29", 36)],
)
def test_a_linux_wheel_claims_what_its_libraries_need(monkeypatch, tmp_path, symbols, minor):
    platform_tag = runpy.run_path(str(HOOK))["platform_tag"]
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    (library := tmp_path / "liblens.so").write_text(f" {symbols} ".replace(" ", "\0"))
    assert platform_tag([library], "aarch64") == f"manylinux_2_{minor}_aarch64"
