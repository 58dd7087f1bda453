"""The lens's requests, sent as a view sends them."""

import json

import pytest
import torch

import autograd_lens as al
from autograd_lens.jupyter.lens import LensWidget
from autograd_lens.jupyter.protocol import answer, encode


class RefusedError(Exception):
    pass


def ask(lens, name, **params):
    reply, _ = answer(lens, {"id": "1", "request": f"lens.{name}", "params": params})
    if error := reply.get("error"):
        assert not error["traceback"], error["traceback"]
        raise RefusedError(error["message"])
    return reply["result"]


def call(lens, node, *seeds, **more):
    return ask(lens, "call", view="v", node=node, seeds=list(seeds), **more)


def run(source, namespace):
    """Runs code as a cell does, and returns the value of its last line."""
    statements, _, last = source.rpartition("\n")
    exec(statements, namespace)
    return eval(last, namespace)


@pytest.fixture
def namespace(monkeypatch):
    variables = {"mine": torch.arange(4.0).view(2, 2), "words": "text"}
    monkeypatch.setattr(LensWidget, "namespace", variables)
    return variables


@pytest.fixture
def lens(namespace):
    with al.trace() as trace:
        x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        (x * 3).square().sum().backward()
    return LensWidget(trace)


@pytest.mark.parametrize(
    ("kind", "text", "gradient"),
    [
        ("real", "", [[6, 12], [18, 24]]),
        ("ones", "", [[1, 1], [1, 1]]),
        ("random", "7", torch.randn(2, 2, generator=torch.Generator().manual_seed(7)).tolist()),
        ("one-hot", "1, 0", [[0, 0], [1, 0]]),
        ("typed", "2", [[2, 2], [2, 2]]),
        ("typed", "1/2 -3/4 0 1", [[0.5, -0.75], [0, 1]]),
        ("typed", "1. .5; −2e1,4", [[1, 0.5], [-20, 4]]),
        ("typed", "[[1, nan], [-inf, 4],]", [[1, torch.nan], [-torch.inf, 4]]),
        ("typed", "[1 2]\n[3 4]", [[1, 2], [3, 4]]),
        ("variable", "mine", [[0, 1], [2, 3]]),
    ],
)
def test_each_seed_and_its_copied_code_give_the_product(lens, namespace, kind, text, gradient):
    node, seed = lens.trace.node("MulBackward0").id, {"kind": kind, "text": text}
    expected = 3 * torch.tensor(gradient, dtype=torch.float32)
    random_state = torch.get_rng_state()
    call(lens, node, seed)
    torch.testing.assert_close(lens.last_result[0], expected, equal_nan=True)

    namespace.update(grad="the user's", node="the user's")
    source = ask(lens, "call_source", node=node, seeds=[seed])
    before = namespace | {"torch": torch}
    torch.testing.assert_close(run(source, namespace)[0], expected, equal_nan=True)
    assert all(value is before.get(name) for name, value in namespace.items() if name[0] != "_")
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("kind", "text"), [("ones", ""), ("random", "1"), ("one-hot", "3, 7"), ("typed", "2")]
)
def test_seeds_and_histograms_ignore_the_default_device(namespace, kind, text):
    with al.trace() as trace:
        x = torch.arange(400.0).view(20, 20).requires_grad_()
        x.square().sum().backward()
    lens, seed = LensWidget(trace), {"kind": kind, "text": text}
    node = trace.node("PowBackward0").id
    (expected,) = call(lens, node, seed) and lens.last_result
    with torch.device("meta"):
        call(lens, node, seed)
        page = ask(lens, "tensor", view="v", address={"node": node, "role": "result", "keys": [0]})
        (copied,) = run(ask(lens, "call_source", node=node, seeds=[seed]), namespace)
    assert sum(page["histogram"]["counts"]) == 400
    assert torch.equal(lens.last_result[0], expected)
    assert torch.equal(copied, expected)


def test_copied_code_finds_its_node_in_an_edited_cell(namespace):
    def run_cell(extra):
        with al.trace() as namespace["t"]:
            x = torch.ones(2, requires_grad=True)
            for _ in range(extra):
                x = x + 1
            (x * 2 * 5).sum().backward()

    run_cell(0)
    second = [node.id for node in namespace["t"].nodes if node.name == "MulBackward0"][1]
    source = ask(LensWidget(namespace["t"]), "call_source", node=second, seeds=[{"kind": "ones"}])
    run_cell(1)
    assert run(source, namespace)[0].tolist() == [5, 5]


def test_a_one_hot_call_opens_on_the_slice_that_it_reaches(namespace):
    with al.trace() as trace:
        (torch.ones(3, 4, 2, 2, requires_grad=True) * 3).sum().backward()
    lens, node = LensWidget(trace), trace.node("MulBackward0").id
    call(lens, node, {"kind": "one-hot", "text": "2, 1, 0, 1"})
    page = ask(lens, "tensor", view="v", address={"node": node, "role": "result", "keys": [0]})
    assert page["index"] == [2, 1]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, claimed):
        ctx.claimed = claimed
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return ctx.claimed * grad, None


@pytest.mark.parametrize("request_name", ["lens.verify", "node.check"])
@pytest.mark.parametrize(("claimed", "status"), [(2, "passed"), (3, "failed")])
def test_a_check_joins_the_open_lens(namespace, request_name, claimed, status):
    with al.trace() as trace:
        x = torch.tensor([1.0, 2.0], requires_grad=True)
        Doubled.apply(x, claimed).square().sum().backward()
    lens, node = LensWidget(trace), trace.node("DoubledBackward").id
    assert ask(lens, "revision", view="v")["overview"]["verdict"]["status"] == "inconclusive"
    params = {"node": node} if request_name == "node.check" else {}
    assert "error" not in answer(lens, {"request": request_name, "params": params})[0]
    revision = ask(lens, "revision", view="v")
    assert revision["overview"]["verdict"]["status"] == status
    marked = [box["node"] for box in revision["scene"]["boxes"] if box["severity"]]
    assert marked == [node] * (status == "failed")
    assert lens._opening["overview"].verdict == trace.verdict


def test_the_stand_in_of_a_quiz_holds_no_answer(lens):
    stand_in = LensWidget(lens.trace, quiz=True).stand_in()
    assert (stand_in.picture, [*stand_in.lines]) == (b"", [])


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("typed", "", "Type a number"),
        ("typed", "1 2 3", r"3 numbers, but shape \(2, 2\) needs 4"),
        ("typed", "[[1, 2], [3]]", "rows differ"),
        ("typed", "[[1, 2, 3], [4, 5, 6]]", r"need \(2, 2\)"),
        ("typed", "[[1, 2]", "brackets"),
        ("typed", "[" * 5000 + "1" + "]" * 5000, "brackets"),
        ("typed", "1 + 1", "'\\+' is not a number"),
        ("typed", "1/0", "not a number"),
        ("one-hot", "2, 0", "no element"),
        ("one-hot", "0", "no element"),
        ("random", "-1", "whole number"),
        ("variable", "mine * 2", "not a name"),
        ("variable", "absent", "no variable"),
        ("variable", "words", "is a str"),
        ("other", "", "not a kind"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_seed_is_refused_in_plain_words(lens, kind, text, message):
    with pytest.raises(RefusedError, match=message):
        call(lens, lens.trace.node("MulBackward0").id, {"kind": kind, "text": text})


def test_a_closed_trace_says_that_its_values_are_gone(lens):
    node = lens.trace.node("PowBackward0").id
    lens.trace.close()
    assert ask(lens, "select", node=node)["name"] == "PowBackward0"
    with pytest.raises(RefusedError, match="closed"):
        call(lens, node, {"kind": "ones"})


def test_stepping_shows_each_contribution_and_their_sum(namespace):
    with al.trace() as trace:
        x = torch.tensor(2.0, requires_grad=True)
        (x * 3 + x.round()).backward()
    lens, leaf = LensWidget(trace), trace.node(x).id

    def parts(**command):
        ask(lens, "step", view="v", command=command)
        (meeting,) = ask(lens, "step_detail", view="v", node=leaf)["meetings"]
        sizes = [part["summary"] and part["summary"]["max"] for part in meeting["parts"]]
        return sizes, meeting["total"] and meeting["total"]["max"]

    assert parts(action="start") == ([None, None], None)
    assert parts(action="problem") == ([0, None], 0)
    assert parts(action="finish") == ([0, 3], 3)
    assert parts(action="identity", node=trace.node("RoundBackward0").id, on=True) == ([1, 3], 4)
    assert ask(lens, "step_leaves", view="v")[0]["difference"] == 1
    assert x.grad == 3


@pytest.fixture(scope="module")
def long_loop():
    with al.trace() as trace:
        a, h = torch.ones(2, requires_grad=True), torch.ones(2)
        for _ in range(1000):
            h = h * a + 1
        h.sum().backward()
    return LensWidget(trace)


def test_the_first_screen_of_a_long_loop_is_small(long_loop):
    assert len(json.dumps(encode(long_loop._opening)[0])) < 50_000


def test_two_views_fold_and_step_apart(long_loop):
    group = long_loop._opening["scene"].clusters[0].id
    closed = ask(long_loop, "fold", view="a", move={"action": "close", "group": group})
    assert not closed["clusters"]
    assert ask(long_loop, "overlay", view="b", overlay="time")["clusters"]

    for action in ("start", "step", "over"):
        state = ask(long_loop, "step", view="a", command={"action": action})
    assert state["boxes"][group] == "done"
    assert state["scene"] is None
    with pytest.raises(RefusedError, match="Stepping has ended"):
        ask(long_loop, "step", view="b", command={"action": "step"})
