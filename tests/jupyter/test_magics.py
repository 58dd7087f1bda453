"""A traced cell against the same cell untraced, in a real IPython shell."""

import re
import traceback

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import autograd_lens as al
from autograd_lens.api.state import state_of
from autograd_lens.jupyter.magic_options import USAGE, MagicOptions, split_options
from autograd_lens.jupyter.magics import trace_next_cell

START = "import torch\nx = torch.tensor([1.0, 2.0], requires_grad=True)"


@pytest.fixture(scope="module")
def module_shell(tmp_path_factory):
    config = Config({"HistoryManager": {"enabled": False}})
    home = str(tmp_path_factory.mktemp("ipython"))
    shell = InteractiveShell.instance(config=config, ipython_dir=home, colors="nocolor")
    shell.run_line_magic("load_ext", "autograd_lens")
    yield shell
    shell.run_line_magic("unload_ext", "autograd_lens")
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture
def shell(module_shell):
    # IPython looks for a silencing semicolon in the last cell of its history.
    module_shell.run_cell(START, store_history=True)
    yield module_shell
    assert not torch.overrides._get_current_function_mode_stack()
    assert "showtraceback" not in vars(module_shell)
    assert module_shell.display_trap.hook is module_shell.displayhook


def observe(shell, capsys, cell):
    """All that a user could notice of a cell, less its number."""
    shell.reset()
    shell.run_cell(START)
    capsys.readouterr()
    result = shell.run_cell(cell, store_history=True)
    text = re.sub(
        r"(In|Out) ?\[\d+\]|<ipython-input-\S+>|(?m:^ +1 #.*\n)", "", capsys.readouterr().out
    )
    public = {name: value for name, value in shell.user_ns.items() if name[0] != "_"}
    names = {name: re.sub("0x[0-9a-f]+", "", repr(value)) for name, value in public.items()}
    for name in ("In", "Out", "exit", "quit", "asyncio"):
        names.pop(name, None)
    return text, names, repr(result.result), repr(result.error_in_exec), result.success


@pytest.mark.parametrize(
    "body",
    [
        "y = x * 2\nprint(y)\ny.sum()",
        "y = x * 2\ny.sum();",
        "y = x * 2\ny.sum().backward()\ngradient = x.grad",
        "y = x * 2\n\ndef fail():\n    raise ValueError('mine')\n\nfail()",
        "y = x * 2\ny @ torch.ones(3)",
        "y = x * 2\nraise KeyboardInterrupt",
        "import asyncio\nawait asyncio.sleep(0)\n(x * 2).sum()",
        "y = x * 2\ny +* 1",
        "name = 'x'\n%who_ls Tensor",
        "text = '''\n%%autograd_lens\n$x {x}'''\ntext",
    ],
)
def test_a_traced_cell_is_like_an_untraced_one(shell, capsys, body):
    untraced = observe(shell, capsys, f"# a comment\n{body}")
    assert observe(shell, capsys, f"%%autograd_lens --quiet\n{body}") == untraced


def test_lines_are_numbered_as_in_the_editor(shell):
    result = shell.run_cell("%%autograd_lens -o t\ny = x * 2\nz = y.exp()", store_history=True)
    location = shell.user_ns["t"].node("ExpBackward0").location
    assert (location.line, location.code) == (3, "z = y.exp()")
    assert location.label == f"In [{result.execution_count}]"


@pytest.mark.parametrize("ending", ["", ";", ";  # quietly"])
def test_the_last_expression_gets_a_backward_pass_even_if_it_is_not_shown(shell, ending):
    shell.run_cell(f"%%autograd_lens -o t\n(x * 3).sum(){ending}", store_history=True)
    assert shell.user_ns["t"].node("MulBackward0").outgoing[0].tolist() == [3, 3]
    assert shell.user_ns["x"].grad is None


def test_a_cell_that_raises_keeps_what_was_recorded(shell, capsys):
    shell.run_cell("%%autograd_lens --out=t\ny = x.exp()\n1 / 0")
    trace = shell.user_ns["t"]
    assert isinstance(trace.error, ZeroDivisionError)
    assert trace.node("ExpBackward0").location.line == 2
    assert trace.report() in capsys.readouterr().out


def test_the_line_magic_traces_an_expression_and_returns_its_value(shell):
    shell.run_cell("y = %autograd_lens -o t -x.sin().sum()")
    assert shell.user_ns["y"].item() == pytest.approx(-torch.tensor([1.0, 2.0]).sin().sum())
    assert shell.user_ns["t"].node("SinBackward0").location.code == "-x.sin().sum()"
    assert shell.user_ns["x"].grad is None


def test_the_line_magic_shows_a_graph_that_exists(shell):
    shell.run_cell("loss = x.tanh().sum()\n%autograd_lens loss\nt = %autograd_lens")
    (gradient,) = shell.user_ns["t"].node("TanhBackward0").call()
    torch.testing.assert_close(gradient, 1 - torch.tensor([1.0, 2.0]).tanh() ** 2)


def test_the_line_magic_sees_local_variables_and_expands_nothing(shell):
    cell = "def f(k):\n    y = %autograd_lens --quiet {'$k': x * k}\n    return y\nf(3)"
    assert shell.run_cell(cell).result["$k"].tolist() == [3, 6]


def test_the_line_magic_raises_without_frames_of_the_lens_below_it(shell):
    error = shell.run_cell("%autograd_lens x @ torch.ones(3)").error_in_exec
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    assert isinstance(error, RuntimeError)
    assert not [file for file in files if "autograd_lens/" in file]


@pytest.mark.parametrize(
    "cell",
    [
        "%%time\n%%autograd_lens -o t\ny = x.cos()",
        "%%autograd_lens -o t\n%%time\ny = x.cos()",
        "%%autograd_lens -o t\n%%capture\ny = x.cos()",
        "\n\n%%autograd_lens -o t  # why not\r\ny = x.cos()",
        "%%autograd_lens -o t\n  y = x.cos()",
        "%%autograd_lens -o t\nget_ipython().run_cell('1')\ny = x.cos()",
    ],
)
def test_it_combines_with_other_magics_and_odd_layouts(shell, cell):
    shell.user_ns.pop("t", None)
    assert shell.run_cell(cell).success
    assert shell.user_ns["t"].node(shell.user_ns["y"]).name == "CosBackward0"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%autograd_lens --fast\nran = 1", "--fast is unknown"),
        ("%%autograd_lens -o\nran = 1", "-o is unknown or incomplete"),
        ("%%autograd_lens -o 1a\nran = 1", "cannot be a variable"),
        ("%%autograd_lens loss\nran = 1", "not an option"),
        ("%%autograd_lens --compiled fast\nran = 1", "takes eager or compiled"),
        ("%%autograd_lens --ignore --quiet\nran = 1", "--ignore is unknown or incomplete"),
        ("%autograd_lens ran = x --quizz", "--quizz is unknown"),
        ("%autograd_lens -o class x", "cannot be a variable"),
    ],
)
def test_a_bad_option_runs_nothing(shell, cell, message):
    assert message in str(shell.run_cell(cell).error_in_exec)
    assert "ran" not in shell.user_ns


@pytest.mark.parametrize(
    ("line", "options", "code"),
    [
        ("loss --quiz", {"quiz": True}, "loss"),
        ("--quiet f(x) -o t --quiz  # why", {"quiet": True, "out": "t", "quiz": True}, "f(x)"),
        ("--ignore '*a b*' y --ignore=*.bias", {"ignore": ["*a b*", "*.bias"]}, "y"),
        ("--compiled eager --watch -x", {"compiled": "eager", "watch": True}, "-x"),
        ("a --b", {}, "a --b"),
        ("a -o + b", {}, "a -o + b"),
        ("f(a --quiz ) + ' --quiz' # --quiet", {}, "f(a --quiz ) + ' --quiz' # --quiet"),
    ],
)
def test_options_stand_before_or_after_the_code(line, options, code):
    assert split_options(line, {"a", "b"}) == (MagicOptions(**options), code)


@pytest.mark.parametrize("magic", ["%%autograd_lens {}\nx.exp()", "%autograd_lens x.exp() {}"])
def test_the_options_reach_the_trace(shell, magic):
    shell.run_cell(magic.format("-o t --quiet --stop --ignore head.* --compiled eager"))
    options = state_of(shell.user_ns["t"]).recording.options
    assert (options.watch, options.stop) == (True, True)
    assert (options.ignore, options.compiled) == (("head.*",), "eager")


def test_the_next_cell_can_be_traced_without_editing_it(shell):
    trace_next_cell()
    shell.run_cell("y = x.sqrt()")
    shell.run_cell("z = x.log()")
    trace = shell.run_line_magic("autograd_lens", "")
    assert trace.node("SqrtBackward0").location.line == 1
    with pytest.raises(al.LensError):
        trace.node("LogBackward0")


def test_unloading_leaves_nothing_behind(shell):
    def installed():
        events = shell.events.callbacks
        return len(shell.input_transformers_cleanup), sum(map(len, events.values()))

    transformers, callbacks = installed()
    shell.run_line_magic("unload_ext", "autograd_lens")
    assert installed() == (transformers - 1, callbacks - 2)
    assert shell.find_cell_magic("autograd_lens") is None
    shell.run_line_magic("load_ext", "autograd_lens")
    shell.run_line_magic("reload_ext", "autograd_lens")
    assert installed() == (transformers, callbacks)


def test_the_help_names_every_option(shell):
    text = shell.object_inspect("%autograd_lens")["docstring"]
    assert all(option in text for option in re.findall(r"-[-\w]+", USAGE))
