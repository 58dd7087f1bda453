"""Loading, threads, forks and the fall-back of the CPU library."""

import functools
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from autograd_lens import LensError, ops
from autograd_lens.ops import backends, compiler, native, statistics, twins

ROOT = Path(__file__).parents[2]


def run_everything(x, grid):
    return [
        torch.tensor(ops.summarize(x), dtype=torch.float64),
        ops.interpolate(x, (77, 301), mode="bicubic", antialias=True),
        ops.interpolate_backward(x, (*x.shape[:2], 333, 90), mode="bilinear"),
        *ops.grid_sample_field(x, grid, "bicubic"),
    ]


def test_the_widest_library_is_in_use():
    assert ops.backend("cpu") == "native"
    name = backends.native_kernels().path.stem
    widest = {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability())
    assert name == f"liblens-{widest or 'baseline'}"


def test_results_do_not_depend_on_threads(threads):
    inputs = torch.randn(2, 3, 200, 210), torch.randn(2, 90, 90, 2)
    threads(1)
    expected = run_everything(*inputs)
    for count in (2, 3):
        threads(count)
        assert all(map(torch.equal, run_everything(*inputs), expected))
    threads(2)
    with ThreadPoolExecutor(3) as callers:
        for results in callers.map(lambda _: run_everything(*inputs), range(3)):
            assert all(map(torch.equal, results, expected))


def test_python_runs_while_a_kernel_does(threads):
    threads(1)
    x = torch.ones(2**13).as_strided((2**12, 2**12), (1, 1))
    interval, started, finished = sys.getswitchinterval(), [], []
    ops.summarize(x[:2])
    # With no forced switches, this thread resumes early only if the kernel lets go of the GIL.
    sys.setswitchinterval(1000)
    try:
        with ThreadPoolExecutor(1) as worker:
            worker.submit(
                lambda: (
                    started.append(1),
                    [ops.summarize(x) for _ in range(20)],
                    finished.append(1),
                )
            )
            while not started:
                os.sched_yield()
            assert not finished
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_bare_process_shares_torchs_pool_and_survives_forks():
    script = """
        import os, signal, sys
        sys.modules["numpy"] = None
        import torch

        def thread_count():
            return len(os.listdir("/proc/self/task"))

        def work():
            from autograd_lens import ops
            assert ops.backend() == "native"
            assert ops.summarize(x).mean == 1
            assert ops.summarize(ops.interpolate(x, 300, mode="area")).count == 4 * 300 * 300

        def work_in_a_child():
            if (child := os.fork()) == 0:
                signal.alarm(30)
                work()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        torch.set_num_threads(2)
        x = torch.ones(2, 2, 600, 600)
        x.sum()
        work_in_a_child()  # It imports the library only after the fork.
        before = thread_count()
        work()
        from autograd_lens.ops import native
        assert native._torch_pool() and thread_count() == before
        work_in_a_child()
        assert "torch._dynamo" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=ROOT, check=True)


@pytest.fixture
def fresh_backends(monkeypatch):
    monkeypatch.setattr(twins, "_announced", set())
    monkeypatch.setattr(statistics, "_summarize_small", None)
    for cached in (backends.kernels_for, backends.native_kernels):
        monkeypatch.setattr(backends, cached.__name__, functools.cache(cached.__wrapped__))


@pytest.mark.parametrize("fault", ["missing", "stale"])
def test_without_a_library_the_twins_serve_with_one_warning(
    fresh_backends, monkeypatch, tmp_path, fault
):
    if fault == "missing":
        monkeypatch.setattr(compiler, "library_path", lambda name: tmp_path / name)
    else:
        monkeypatch.setattr(native.abi, "VERSION", -1)
    with pytest.warns(RuntimeWarning, match=r"plain torch on cpu.*C\+\+17 compiler") as caught:
        results = run_everything(torch.ones(1, 1, 4, 4), torch.zeros(1, 1, 1, 2))
        assert ops.backend() == "torch"
    assert len(caught) == 1
    assert results[0].tolist() == [16, 1, 1, 1, 4, 0, 0, 0]


def test_the_warning_never_becomes_an_exception(fresh_backends):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert backends.kernels_for(torch.device("mps")) is twins


def test_another_device_is_served_by_the_twins():
    script = """
        import warnings, torch, torch._lazy.ts_backend
        from autograd_lens import ops

        torch._lazy.ts_backend.init()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            x = torch.tensor([[[3.0, 0, -4]]]).to("lazy")
            assert ops.summarize(x)[:3] == (3, -4, 3)
        assert sum("plain torch on lazy" in str(w.message) for w in caught) == 1
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=ROOT, check=True)


def test_backend_names():
    assert ops.backend("mps") == ops.backend("cuda:99") == "torch"
    with pytest.raises(LensError, match="not a device"):
        ops.backend("gpu")


def test_the_build_hook_goes_on_without_a_compiler(monkeypatch, tmp_path, capsys):
    package = tmp_path / "autograd_lens" / "ops"
    shutil.copytree(compiler.PACKAGE, package, ignore=shutil.ignore_patterns("liblens-*"))
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    hook = runpy.run_path(str(ROOT / "scripts" / "build_native.py"))["NativeBuildHook"]
    build_data = {"artifacts": []}
    hook(str(tmp_path), {}, None, None, str(tmp_path), "wheel").initialize("standard", build_data)
    assert build_data == {"artifacts": []}
    assert "plain-torch" in capsys.readouterr().err
