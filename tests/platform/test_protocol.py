import json
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import numpy as np
import pytest

from autograd_lens.errors import ArgumentError
from autograd_lens.jupyter import protocol
from scripts.protocol_types import Translator


@dataclass
class Point:
    x: float
    weights: np.ndarray


class Choice(TypedDict):
    kind: Literal["a", "b"]
    index: NotRequired[list[int] | None]


def test_a_reply_is_strict_json_and_buffers():
    point = Point(float("-inf"), np.arange(6, dtype=np.float32).reshape(2, 3).T)
    encoded, buffers = protocol.encode({1: (point, np.float32("nan"), b"raw")})
    weights = {"$buffer": 0, "dtype": "float32", "shape": [3, 2]}
    assert json.loads(json.dumps(encoded, allow_nan=False)) == {
        "1": [{"x": {"$float": "-inf"}, "weights": weights}, {"$float": "nan"}, {"$buffer": 1}]
    }
    assert np.frombuffer(buffers[0], np.float32).tolist() == [0, 3, 1, 4, 2, 5]
    assert buffers[1] == b"raw"


@pytest.mark.parametrize(
    ("error", "message", "has_traceback"),
    [
        (ArgumentError("Pass a tensor."), "Pass a tensor.", False),
        (KeyError("x"), "KeyError: 'x'", True),
        (KeyboardInterrupt(), "Interrupted.", False),
    ],
)
def test_a_failing_request_is_answered(monkeypatch, error, message, has_traceback):
    def fail(widget):
        raise error

    monkeypatch.setitem(protocol.HANDLERS, "test.fail", fail)
    reply, _ = protocol.answer(None, {"id": "7", "request": "test.fail"})
    assert (reply["id"], reply["error"]["message"]) == ("7", message)
    assert bool(reply["error"]["traceback"]) == has_traceback


@pytest.mark.parametrize("name", ["print", "close", None, ["lens.call"]])
def test_only_registered_requests_run(name):
    reply, _ = protocol.answer(None, {"id": "7", "request": name})
    assert "does not know the request" in reply["error"]["message"]


def test_a_handlers_signature_becomes_its_typescript_type():
    def handler(widget, choice: Choice, scale: float = 1) -> tuple[Point, ...]: ...

    translator = Translator()
    assert translator.request("test.it", handler).strip() == (
        '"test.it": { params: { choice: Choice; scale?: number; }; result: Array<Point> };'
    )
    assert translator.interfaces[Choice] == (
        'export interface Choice { kind: "a" | "b"; index?: Array<number> | null; }'
    )
