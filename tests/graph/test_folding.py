import math
import random

import pytest

from autograd_lens.errors import ArgumentError, NotFoundError
from autograd_lens.graph.findings import Finding
from autograd_lens.graph.folding import MOST_BOXES, Folding, fold
from autograd_lens.graph.parameters import parameter_rows
from autograd_lens.graph.records import Graph, Location, Scope
from autograd_lens.graph.repeats import periodic_runs
from tests.graph.builders import Builder, blocks, loop, nested, summary, tangle, wide


def titles(view):
    return [box.title for box in view.boxes]


def repeat_of(view):
    return next(part for part in [*view.clusters, *view.boxes] if part.repeats)


def finding(node, severity="warning"):
    return Finding("zero-gradient", severity, "message", "fix", None, node=node)


def assert_faithful(graph, view):
    """The view is bounded, accounts for every node, and draws exactly the edges that exist."""
    boxes = {box.id: box for box in view.boxes}
    assert len(boxes) == len(view.boxes) <= MOST_BOXES
    assert len(view.arrows) <= 2 * MOST_BOXES
    assert set(view.homes) <= boxes.keys()
    clusters = {cluster.id for cluster in view.clusters}
    assert {box.cluster for box in view.boxes} <= {None, *clusters}
    operations = [node for node in graph.nodes if node.kind != "leaf"]
    between = {
        (view.homes[node.id], view.homes[edge.target])
        for node in operations
        for edge in node.inputs
        if edge.target is not None and graph.nodes[edge.target].kind != "leaf"
    }
    leaves = {box.id for box in view.boxes if box.kind in ("leaf", "more")}
    drawn = {(arrow.source, arrow.target) for arrow in view.arrows if arrow.target not in leaves}
    assert drawn == {(source, target) for source, target in between if source != target}
    assert sum(box.size for box in view.boxes if box.id not in leaves) == len(operations)


def test_a_small_graph_opens_unfolded():
    graph = blocks(2)
    view = fold(graph)
    assert sorted(box.node for box in view.boxes) == list(range(len(graph.nodes)))
    assert "net.blocks.1.up" in [cluster.title for cluster in view.clusters]


def test_an_empty_graph_has_an_empty_view():
    assert fold(Graph()).boxes == []


@pytest.mark.parametrize("located", [True, False])
def test_a_loop_is_shown_once(located):
    view = fold(loop(1000, located))
    assert repeat_of(view).repeats == 1000
    assert titles(view).count("TanhBackward0") == 1
    assert "999 earlier repetitions" in titles(view)
    assert len(view.boxes) < 15


def test_the_picker_and_the_plot_follow_the_repetitions():
    folding = Folding(loop(50))
    name = repeat_of(folding.view()).id
    assert [size.norm for size in folding.series(name)] == list(range(1, 51))
    folding.pick(name, 20)
    view = folding.view()
    assert {"20 earlier repetitions", "29 later repetitions"} <= set(titles(view))
    assert next(box for box in view.boxes if box.title == "TanhBackward0").gradient.norm == 21
    folding.open(f"{name}_after")
    assert repeat_of(folding.view()).repetition == 21


def test_picking_keeps_open_what_was_open():
    folding = Folding(blocks(12))
    folding.reveal(folding.search("net.blocks.11.up.weight")[0])
    folding.pick(repeat_of(folding.view()).id, 4)
    assert "net.blocks.4.up.weight" in titles(folding.view())


def test_a_closed_group_sums_up_its_nodes():
    graph = blocks(12)
    inside = next(node.id for node in graph.nodes if node.name == "GeluBackward0")
    folding = Folding(graph, [finding(inside, "note"), finding(inside + 2, "error")])
    name = repeat_of(folding.view()).id
    folding.close(name)
    box = next(box for box in folding.view().boxes if box.id == name)
    assert (box.title, box.detail) == ("Block × 12", "84 nodes · 48 parameters")
    assert (box.finding, box.severity) == (1, "error")
    assert box.gradient.norm == 0.5**11
    assert box.saved_bytes == 84 * 128
    assert math.isclose(box.seconds, 84e-5)
    assert len(folding.members(name)) == 84


def test_the_first_view_opens_on_the_first_fault():
    graph = loop(1000)
    assert fold(graph, [finding(7, "note"), finding(1234)]).homes[1234] == "n1234"


def test_a_much_shared_leaf_is_drawn_beside_each_use():
    assert titles(fold(loop(3))).count("a") == 1
    view = fold(loop(8))
    copies = [box for box in view.boxes if box.title == "a"]
    assert len(copies) == 8
    assert all(box.shared and box.node == 0 for box in copies)
    assert all([arrow.target for arrow in view.arrows].count(box.id) == 1 for box in copies)


def test_a_bundle_of_edges_never_hides_a_nan():
    graph = loop(100)
    graph.nodes[50].inputs[1].gradient = summary(1e-9, nans=1)
    assert [arrow.gradient.state for arrow in fold(graph).arrows].count("non-finite") == 1


def test_inner_loops_of_different_lengths_make_one_outer_loop():
    build = Builder()
    h = build.leaf("x")
    for outer in range(20):
        for _ in range(10 + outer):
            h = build.op("SinBackward0", h, line=3)
        h = build.op("CosBackward0", h, line=4)
    assert fold(build.graph).clusters[0].repeats == 20


def test_a_loop_that_takes_different_branches_is_still_a_loop():
    choose, build = random.Random(0), Builder()
    h = build.leaf("x")
    for _ in range(500):
        h = build.op("MulBackward0", h, line=2)
        for line in choose.sample([4, 6, 8], choose.randrange(1, 4)):
            h = build.op("SinBackward0", h, line=line)
    build.op("SumBackward0", h, line=9)
    view = fold(build.graph)
    assert view.clusters[0].repeats == 500
    assert "SumBackward0" in titles(view)


def test_deep_recursion_folds_like_a_loop():
    build, scope = Builder(), None
    h = build.leaf("x")
    for depth in range(5000):
        scope = Scope(depth, scope, "descend", Location("model.py", 2))
        h = build.op("SinBackward0", h, line=1, scope=scope)
    assert repeat_of(fold(build.graph)).repeats == 5000


SHAPES = {
    "tangle": lambda: tangle(3000, seed=1),
    "dense": lambda: tangle(400, seed=2, fan_in=60),
    "wide": lambda: wide(2000),
    "nested": lambda: nested(60),
    "loop": lambda: loop(1000),
    "blocks": lambda: blocks(40),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_sequence_of_actions_leaves_a_bounded_faithful_view(shape):
    graph, choose = SHAPES[shape](), random.Random(0)
    folding = Folding(graph)
    assert_faithful(graph, folding.view())
    assert sum(box.kind != "leaf" for box in folding.view().boxes) <= 32
    for turn in range(30):
        view = folding.view()
        closed = [box.id for box in view.boxes if box.kind in ("group", "rest")]
        if turn == 20:
            folding.open_all()
        elif turn % 7 == 6 and view.clusters:
            folding.close(choose.choice(view.clusters).id)
        elif turn % 2 and closed:
            folding.open(choose.choice(closed))
        else:
            node = choose.randrange(len(graph.nodes))
            folding.reveal(node)
            assert folding.view().homes[node] == f"n{node}"
        assert_faithful(graph, folding.view())


def test_coarsening_draws_less_each_time_and_ends():
    graph = tangle(3000, seed=3)
    folding = Folding(graph)
    folding.open_all()
    sizes = [len(folding.view().boxes) + len(folding.view().arrows)]
    while folding.coarsen():
        assert_faithful(graph, folding.view())
        sizes.append(len(folding.view().boxes) + len(folding.view().arrows))
    assert len(sizes) > 2
    assert sizes == sorted(set(sizes), reverse=True)


def test_runs_are_periodic_and_disjoint():
    choose = random.Random(0)
    for _ in range(200):
        body = choose.choices(range(3), k=choose.randrange(1, 9))
        tokens = [7, *body * 6, 8, *choose.choices(range(3), k=20)]
        runs = list(periodic_runs(tokens))
        assert runs[0][:2] == (1, 1 + 6 * len(body))
        assert len(body) % runs[0].period == 0
        end = 0
        for start, stop, period in runs:
            assert start >= end
            assert tokens[start : stop - period] == tokens[start + period : stop]
            end = stop


def test_bad_requests_name_the_remedy():
    folding = Folding(blocks(12))
    name = repeat_of(folding.view()).id
    with pytest.raises(ArgumentError, match="from 0 to 11"):
        folding.pick(name, 12)
    with pytest.raises(ArgumentError, match="does not repeat"):
        folding.series(folding.view().clusters[0].id)
    with pytest.raises(NotFoundError, match="no group"):
        folding.open("g9999")
    with pytest.raises(NotFoundError, match="no node"):
        folding.reveal(-1)


def test_the_parameter_table_has_each_leaf_with_its_worst_finding():
    graph = loop(2)
    graph.nodes[1].incoming = ()
    unused = Finding("unused", "warning", "", "", None, tensors=["b"])
    a, b = parameter_rows(graph, [finding(1, "note"), unused])
    assert (a.name, a.count, a.gradient.norm, a.state, a.severity) == ("a", 32, 1, "ok", None)
    assert (b.name, b.gradient, b.state, b.severity) == ("b", None, "none", "warning")


def test_a_model_with_many_operations_of_its_own_does_not_open_as_one_box():
    build, model = Builder(), Scope(0, None, "forward", None, "model", "Model")
    node = build.leaf("x")
    for index in range(34):
        node = build.op(f"Op{index}Backward0", node, scope=model)
    assert len(fold(build.graph).boxes) > 2
