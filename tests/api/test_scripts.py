"""``trace_script`` and ``autograd-lens check`` run what ``python`` would run."""

import json
import subprocess
import sys

import pytest
import torch

import autograd_lens as al
from autograd_lens.cli import main

HEALTHY = "import torch\nw = torch.ones(2, requires_grad=True)\nw.square().sum().backward()\n"
CUT = (
    "import torch\nw = torch.ones(2, requires_grad=True)\n"
    "größe = w.detach() * 2\ngröße.sum().backward()\n"
)


@pytest.fixture
def script(tmp_path):
    def write(source):
        path = tmp_path / "train.py"
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        return str(path)

    return write


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (CUT.encode(), 3),
        (CUT.encode("utf-8-sig"), 3),
        (CUT.replace("\n", "\r\n").encode(), 3),
        (f"# coding: latin-1\n{CUT}".encode("latin-1"), 4),
        (f"# a page break \f and a line separator \u2028\n{CUT}".encode(), 4),
    ],
    ids=["plain", "BOM", "CRLF", "latin-1", "odd breaks"],
)
def test_the_guilty_line_is_read_in_any_encoding(script, source, line):
    t = al.trace_script(script(source))
    assert isinstance(t.error, RuntimeError)
    place = t.findings[0].location
    assert (place.line, place.code) == (line, "größe = w.detach() * 2")


def test_a_script_runs_as_main_with_arguments_and_siblings(script, tmp_path, capfd):
    (tmp_path / "sibling_of_train.py").write_text("WORD = 'beside'")
    path = script("import sys, sibling_of_train as s\nprint(__name__, s.WORD, sys.argv[1:])")
    before = list(sys.argv), list(sys.path), sys.modules["__main__"]
    main(["check", path, "--rate", "3", "--verify", "--", "--json"])
    assert "__main__ beside ['--rate', '3', '--json']" in capfd.readouterr().out
    assert (sys.argv, sys.path, sys.modules["__main__"]) == before


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (HEALTHY, 0),
        (HEALTHY + "raise SystemExit", 0),
        (HEALTHY + "raise SystemExit(3)", 1),
        (HEALTHY + "1 / 0", 1),
        (CUT, 1),
    ],
)
def test_exit_status(script, source, status):
    assert main(["check", script(source)]) == status


@pytest.mark.parametrize(
    ("source", "words"),
    [(None, "Cannot read"), ("x = (\n", "line 1 is not valid Python"), (b"\0\xff", "not valid")],
)
def test_a_script_that_cannot_run_gets_a_plain_message(script, tmp_path, capfd, source, words):
    assert main(["check", script(source) if source else str(tmp_path / "absent.py")]) == 2
    error = capfd.readouterr().err
    assert words in error
    assert "Traceback" not in error


def test_json_is_all_that_reaches_stdout_with_torch_alone(script):
    blocked = "IPython ipywidgets anywidget graphviz pygraphviz plotly matplotlib yaml numpy"
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked.split()}))\n"
        "from autograd_lens.cli import main; sys.exit(main())"
    )
    path = script(f"{CUT}".replace("import torch", "import os, torch; print(1); os.write(1, b'2')"))
    run = subprocess.run(
        [sys.executable, "-c", program, "check", path, "--json"], capture_output=True, text=True
    )
    report = json.loads(run.stdout)
    (finding,) = report["findings"]
    assert (run.returncode, report["version"]) == (1, 1)
    assert (finding["kind"], finding["location"]["line"]) == ("cut", 3)


def test_the_one_line_assertion():
    w = torch.ones(2, requires_grad=True)
    with al.trace() as healthy:
        w.square().sum().backward()
    healthy.assert_gradients_flow()
    with al.trace() as flat:
        w.round().sum().backward()
    with pytest.raises(AssertionError, match=r"w\.round\(\)"):
        flat.assert_gradients_flow()
    with al.trace() as empty:
        pass
    with pytest.raises(AssertionError):
        empty.assert_gradients_flow()


@pytest.mark.parametrize(
    "meddling",
    [
        "import atexit; atexit.register(print, 'bye')",
        "import io, sys; sys.stdout = io.StringIO(); sys.stdout.close()",
    ],
)
def test_a_script_that_meddles_with_stdout_leaves_the_report_whole(script, meddling):
    command = [sys.executable, "-m", "autograd_lens", "check", script(HEALTHY + meddling), "--json"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, json.loads(run.stdout)["findings"]) == (0, [])


@pytest.mark.parametrize("arguments", [(None,), ("train.py", None)])
def test_arguments_of_the_wrong_type_get_a_plain_message(arguments):
    with pytest.raises(al.LensError, match="a file's path and a list"):
        al.trace_script(*arguments)
