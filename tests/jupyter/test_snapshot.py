import json

import torch

from autograd_lens.render.snapshot import snapshot
from tests.graph.builders import blocks, loop


def parts(saved, scene, kind):
    return [saved["parts"][part] for part in saved["scenes"][scene][kind]]


def test_every_group_of_a_model_opens_and_closes_offline():
    graph = blocks(12)
    saved = snapshot(graph, [], "Healthy.")
    for scene in range(len(saved["scenes"])):
        for box in parts(saved, scene, "boxes"):
            if box["kind"] == "group":
                opened = parts(saved, saved["moves"][f"open {box['id']}"], "clusters")
                assert box["id"] in [cluster["id"] for cluster in opened]
    assert len(saved["nodes"]) == len(graph.nodes)
    for node, held in saved["nodes"].items():
        assert int(node) in [box["node"] for box in parts(saved, held["scene"], "boxes")]


def test_a_long_loop_gives_a_bounded_snapshot():
    assert len(json.dumps(snapshot(loop(10_000), [], ""))) < 500_000


def test_values_are_strict_json():
    saved = snapshot(loop(2), [], "", lambda _: {"self": torch.tensor([1, torch.nan])})
    page = json.loads(json.dumps(saved, allow_nan=False))["nodes"]["0"]["facts"]["saved"][0]["page"]
    assert page["values"] == {"shape": [1, 2], "data": [1, {"$float": "nan"}]}
