/** What the shapes mean, and what the keys do. */
import { h, svg } from "../shared/dom";
import type { Lens } from "./lens";
import { section } from "./parts";

const BOXES = {
  backward: "Backward node",
  leaf: "Leaf tensor",
  group: "Closed group",
  off: "Gets no gradient",
};

const ARROWS = {
  ok: "Gradient and norm",
  zero: "All zeros",
  "non-finite": "NaN or Inf",
  cut: "The graph breaks",
  untracked: "Data, no gradient",
};

const KEYS = [
  ["↑ ↓ ← →", "Move along the graph"],
  ["Enter", "Open a group; to the inspector"],
  ["Backspace", "Close the group around"],
  ["Esc", "To the graph, then the notebook"],
  ["+ − f 0", "Zoom in, out, to fit, to read"],
  ["Ctrl wheel", "Zoom; drag to pan"],
  ["/", "Search"],
];

const CALL_KEYS = [["c", "Call the node"]];

const STEP_KEYS = [
  ["s b o", "Step, back, over a group"],
  ["t p e r", "To selection, problem, end; reset"],
];

export function legend(lens: Lens): HTMLElement {
  const entry = (sample: SVGElement, kind: string, text: string) =>
    h("div", {}, svg("svg", { viewBox: "0 0 28 16", "data-sample": kind }, sample), text);
  const boxes = Object.entries(BOXES).map(([kind, text]) =>
    entry(svg("rect", { x: 1, y: 1, width: 26, height: 14, rx: 5 }), kind, text),
  );
  const arrows = Object.entries(ARROWS).map(([kind, text]) => {
    const head = { cut: "M22 3v10M26 3v10", untracked: "" }[kind] ?? "M21 4l5 4-5 4";
    const line = svg("path", { class: "al-shaft", d: "M1 8h24" });
    return entry(svg("g", {}, line, svg("path", { d: head })), kind, text);
  });
  const { live, can_step } = lens.opening;
  const keys = [...KEYS, ...(live ? CALL_KEYS : []), ...(can_step ? STEP_KEYS : [])].map(
    ([names, text]) => [
      h(
        "dt",
        {},
        names.split(" ").map((name) => h("kbd", {}, name)),
      ),
      h("dd", {}, text),
    ],
  );
  return h(
    "div",
    {},
    section("Legend", h("div", { class: "al-legend" }, boxes, arrows)),
    section("Keys", h("dl", { class: "al-facts al-keys" }, keys)),
  );
}
