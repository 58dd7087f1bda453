/** Paints the lens's state onto the picture: selection, finding, progress of the stepper, quiz. */
import { svg } from "../shared/dom";
import { formatSize } from "./format";
import type { Lens } from "./lens";
import { boxLabel, numbersIn, type Picture } from "./picture";
import type { ArrowStep } from "./types";

export function paintMarks(lens: Lens, picture: Picture): void {
  const { scene, selection, step, quiz } = lens;
  const branch = new Set(
    lens.finding === null || step || quiz.on ? [] : scene.branches[lens.finding],
  );
  for (const box of scene.boxes) {
    const { id, node } = box;
    const part = picture.parts.get(id);
    if (!part) continue;
    const selected = id === selection?.box || (node !== null && node === selection?.node);
    part.classList.toggle("al-selected", selected);
    part.classList.toggle("al-affected", branch.has(id));
    part.classList.toggle("al-next", id === step?.next_box);
    part.classList.toggle("al-veiled", step !== null || quiz.hides("whole-pass"));
    const secret = quiz.hides({ around: node });
    part.classList.toggle("al-quizzed", secret);
    part.setAttribute("aria-label", boxLabel(box, !secret));
    setAttribute(part, "aria-current", selected ? "true" : null);
    setAttribute(part, "data-progress", step?.boxes[id] ?? null);
  }
  for (const { id } of scene.clusters) {
    picture.parts.get(id)?.classList.toggle("al-selected", id === selection?.box);
  }
  const nodes = new Map(scene.boxes.map((box) => [box.id, box.node]));
  for (const { id, source, target } of scene.links) {
    const part = picture.parts.get(id);
    if (!part || part.matches(".untracked")) continue;
    const concealed = quiz.hides({ sentBy: nodes.get(source) ?? null });
    const computed = concealed ? undefined : step?.arrows[id];
    part.classList.toggle("al-adjacent", selection?.box === source || selection?.box === target);
    part.classList.toggle("al-edited", computed?.edited ?? false);
    setAttribute(part, "data-flow", computed?.gradient.state ?? (step || concealed ? "" : null));
    part.querySelector(".al-flow-label")?.remove();
    if (computed) part.append(flowLabel(part, computed));
  }
}

/** Sits where Graphviz made room for the recorded label, so that stepping needs no new layout. */
function flowLabel(arrow: SVGGElement, { gradient, count, edited }: ArrowStep): SVGElement {
  const recorded = arrow.querySelector("text");
  const path = numbersIn(arrow.querySelector("path")?.getAttribute("d"));
  const middle = (axis: number) => (path[axis] + path[path.length - 2 + axis]) / 2;
  const x = recorded?.getAttribute("x") ?? middle(0);
  const y = recorded?.getAttribute("y") ?? middle(1);
  const largest = count > 1 && gradient.state === "ok" ? "max " : "";
  const sign = count === 1 && gradient.negative && gradient.state === "ok" ? "-" : "";
  const text = `\u00a0${largest}${sign}${formatSize(gradient)}${edited ? " (edited)" : ""}`;
  return svg("text", { class: "al-flow-label", x, y }, text);
}

function setAttribute(element: Element, name: string, value: string | null): void {
  if (value === null) element.removeAttribute(name);
  else element.setAttribute(name, value);
}
