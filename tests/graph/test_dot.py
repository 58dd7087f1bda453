from xml.etree import ElementTree

import pygraphviz
import pytest

from autograd_lens.errors import ArgumentError
from autograd_lens.graph.folding import fold
from autograd_lens.graph.numbers import format_bytes, format_number, format_seconds
from autograd_lens.graph.records import Summary
from autograd_lens.render.dot import DARK_PALETTE, PALETTE, to_dot
from tests.graph.builders import blocks, loop, summary

SVG = "{http://www.w3.org/2000/svg}"


def drawn(view, **options):
    """By id, the classes and texts that Graphviz itself makes of the DOT."""
    svg = pygraphviz.AGraph(string=to_dot(view, **options)).draw(format="svg", prog="dot")
    return {
        part.get("id"): (
            part.get("class").split(),
            [text.text.strip() for text in part.findall(f"{SVG}text")],
        )
        for part in ElementTree.fromstring(svg).iter(f"{SVG}g")
    }


def test_every_part_of_the_view_has_its_id_in_the_picture():
    view = fold(blocks(12))
    parts = drawn(view)
    assert {part.id for part in [*view.boxes, *view.clusters, *view.arrows]} <= parts.keys()
    assert all(f"kind-{box.kind}" in parts[box.id][0] for box in view.boxes)


@pytest.mark.parametrize("name", ['<b>&amp;"x"</b>', r"a\N\G\n\\", "]]> {a|b}", "重み", "end\\"])
def test_the_users_text_stays_text(name):
    graph = loop(1)
    graph.nodes[0].name = name
    assert drawn(fold(graph))["n0"][1][0] == name


def test_bad_gradients_stand_out_in_words():
    graph = loop(1)
    graph.nodes[2].inputs[1].gradient = summary(0.0)
    graph.nodes[3].inputs[1].gradient = summary(nans=2)
    broken = graph.nodes[4].inputs[0]
    broken.tracked, broken.cut, broken.gradient = False, True, None
    parts = drawn(fold(graph))
    labels = [parts[edge][1] for edge in ("n2-n0", "n3-n1", "n4-n3", "n5-n4")]
    assert labels == [["zero"], ["NaN"], ["cut"], ["1"]]


def test_a_single_number_keeps_its_sign():
    graph = loop(1)
    graph.nodes[2].inputs[1].gradient = Summary(1, -1.5, -1.5, -1.5, 1.5, 0, 0, 0)
    assert drawn(fold(graph))["n2-n0"][1] == ["-1.5"]


def test_overlays_label_and_shade_the_boxes():
    view = fold(loop(1000))
    rest = next(box.id for box in view.boxes if box.kind == "rest")
    for overlay, text in (("time", "30 ms"), ("memory", "384 kB")):
        classes, texts = drawn(view, overlay=overlay)[rest]
        assert "heat-4" in classes
        assert texts[-1] == text
    with pytest.raises(ArgumentError, match="'time', 'memory'"):
        to_dot(view, overlay="speed")


def test_a_colour_identifies_its_role():
    assert len(set(PALETTE.values())) == len(PALETTE) == len(DARK_PALETTE)


def test_numbers_are_short_and_round_into_the_next_unit():
    numbers = [format_number(value) for value in (0, 0.12345, 999.7, 2.5e-7, float("inf"))]
    assert numbers == ["0", "0.123", "1.0e3", "2.5e-7", "Inf"]
    assert (format_seconds(0.0009999), format_bytes(999_999)) == ("1 ms", "1 MB")
