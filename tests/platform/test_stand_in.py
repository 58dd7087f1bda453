import base64
import io
import json
import re

import numpy as np
from PIL import Image

from autograd_lens.graph.findings import Finding, Place
from autograd_lens.jupyter.stand_in import StandIn, graph_stand_in


def size(stand_in):
    return len(json.dumps([stand_in.html(), stand_in.plain_text()]))


def picture(stand_in):
    return Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*?)"', stand_in.html())[1])))


def test_the_worst_case_fits_in_200_kb():
    noise = np.random.default_rng(0).integers(0, 256, (600, 1200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "png")
    stand_in = StandIn('"🙂' * 5000, file.getvalue(), ['<"梯' * 300] * 500)
    assert size(stand_in) < 199_000
    assert round(picture(stand_in).width / picture(stand_in).height) == 2
    assert re.search(r"… and \d+ more\.$", stand_in.plain_text())


def test_a_graph_too_large_for_svg_becomes_a_png(monkeypatch):
    # A busy machine can need longer for this graph than a notebook would wait.
    monkeypatch.setattr("autograd_lens.jupyter.stand_in._LAYOUT_SECONDS", 300)
    chains = (" -> ".join(f"node_{column}_{row}" for row in range(30)) for column in range(25))
    stand_in = graph_stand_in("Large", f"digraph {{ {'; '.join(chains)} }}", [])
    assert size(stand_in) < 199_000 and picture(stand_in).format == "PNG"


def test_a_layout_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr("autograd_lens.jupyter.stand_in._LAYOUT_SECONDS", 0.001)
    html = graph_stand_in("Slow", "digraph { a -> b }", []).html()
    assert "There is no picture. Graphviz needed over 0.001 s" in html and "<img" not in html


def test_findings_survive_a_failed_layout_and_stay_text():
    finding = Finding("cut", "error", "<b>cut</b>", "Remove it.", None)
    html = graph_stand_in("<i>", "not dot", [finding]).html()
    assert "There is no picture" in html and "<i>" not in html
    assert "Error: &lt;b&gt;cut&lt;/b&gt; Fix: Remove it." in html


def test_a_finding_shows_its_line_and_its_code_as_code():
    place = Place("train.py", 7, code="y = x.detach() < 1")
    finding = Finding("cut", "error", "`detach` cuts the graph.", "", place)
    html = graph_stand_in("1 error.", "digraph {}", [finding], "failed").html()
    assert "line 7: <code>y = x.detach() &lt; 1</code><br><code>detach</code> cuts" in html
    assert "✗" in html and "`" not in html
