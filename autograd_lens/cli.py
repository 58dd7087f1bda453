"""The ``autograd-lens`` command."""

from __future__ import annotations

import argparse
import atexit
import json
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from typing import TextIO

from autograd_lens.api.entry import trace_script
from autograd_lens.api.trace import Trace
from autograd_lens.errors import LensError

REPORT_VERSION = 1
_CHECK_FLAGS = ("--json", "--verify")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, extra = parser.parse_known_args(argv)
    if extra and options.command != "demo":
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        if options.command == "check":
            return _check(options, list(sys.argv[1:] if argv is None else argv))
        from autograd_lens.jupyter import commands

        return (
            commands.demo(options.folder, extra) if options.command == "demo" else commands.doctor()
        )
    except LensError as error:
        print(f"autograd-lens: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autograd-lens", description="A debugger for PyTorch's backward pass."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser(
        "check",
        help="run a script and report on its gradients",
        description="Run a script and report on its gradients. Exits with 1 on a warning, an "
        "error or an exception, and with 2 if the script cannot be run.",
    )
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.add_argument("--verify", action="store_true", help="check custom Functions numerically")
    check.add_argument("script")
    check.add_argument(
        "arguments",
        nargs=argparse.REMAINDER,
        help="for the script; after --, also --json and --verify go to it",
    )
    demo = commands.add_parser("demo", help="open the lessons; other options go to JupyterLab")
    demo.add_argument("folder", nargs="?", default="autograd-lens-lessons")
    commands.add_parser("doctor", help="report versions, backend and extension state")
    return parser


def _check(options: argparse.Namespace, words: list[str]) -> int:
    # Taken from the words themselves, since argparse may have dropped the "--".
    after = words[words.index(options.script, 1) + 1 :]
    split = after.index("--") if "--" in after else len(after)
    arguments = [each for each in after[:split] if each not in _CHECK_FLAGS] + after[split + 1 :]
    as_json = options.json or "--json" in after[:split]
    verify = options.verify or "--verify" in after[:split]
    # The script may replace or close sys.stdout.
    encoding = sys.stdout.encoding or "utf-8"
    with open(os.dup(1), "w", encoding=encoding, errors="backslashreplace") as output:
        trace = _run(options.script, arguments, as_json, verify)
        print(json.dumps(_as_data(trace), indent=2) if as_json else trace.report(), file=output)
    if as_json:
        atexit.register(os.dup2, 2, 1)  # It runs before the script's own exit handlers.
    alarms = any(each.severity != "note" for each in trace.findings)
    return int(trace.error is not None or alarms)


def _run(script: str, arguments: list[str], as_json: bool, verify: bool) -> Trace:
    stream = sys.stdout
    with ExitStack() as stack:
        if as_json:
            stack.enter_context(_output_to_stderr())
        trace = trace_script(script, arguments)
        if verify:
            trace.verify()
        _ = trace.findings  # Working them out may run the script's own backward code.
    _flush(stream)
    if trace.error is not None and not isinstance(trace.error, SystemExit):
        traceback.print_exception(trace.error, file=sys.__stderr__)
    return trace


def _flush(stream: TextIO) -> None:
    if not stream.closed:
        stream.flush()


def _as_data(trace: Trace) -> dict[str, object]:
    findings = [asdict(each) for each in trace.findings]
    for finding in findings:
        del finding["node"], finding["branch"]
    return {
        "version": REPORT_VERSION,
        "summary": trace._verdict(),
        "findings": findings,
        "error": trace._graph.error or None,
        "notes": trace._graph.notes,
    }


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keep what the script, its child processes and native code print out of the JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush(sys.stdout)
        os.dup2(original, 1)
        os.close(original)
