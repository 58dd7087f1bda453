"""A script that draws the DOT on its input: ``graphviz_child.py svg|png``.

Graphviz holds the GIL and cannot be interrupted, so it gets a process of its own. The script is
run by its path, which spares it the package's import of torch.
"""

import math
import sys

_DPI = 144
_MOST_PIXELS = 40e6
_LONGEST_SIDE = 32_000
"""Cairo's limit is 32,767 pixels."""


def main(file_format: str) -> None:
    import pygraphviz

    graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
    graph.graph_attr["bgcolor"] = "white"
    if file_format == "png":
        graph.layout("dot")
        points = graph.graph_attr["bb"].split(",")[2:]
        width, height = (float(side) / 72 + 1 for side in points)
        limits = _LONGEST_SIDE / max(width, height), math.sqrt(_MOST_PIXELS / (width * height))
        graph.graph_attr["dpi"] = str(min(_DPI, *limits))
    sys.stdout.buffer.write(
        graph.draw(format=file_format, prog=None if graph.has_layout else "dot")
    )


if __name__ == "__main__":
    main(sys.argv[1])
