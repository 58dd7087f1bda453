/** Presses and drags on a plotly graph, in data coordinates. */
import type { Figure, Range } from "./figure";

/** A press that moves less than this, in pixels, is a click. */
const SLACK = 3;

interface Listeners {
  prepare(): unknown;
  report(x: number, y: number, dragging: boolean): void;
}

function along([low, high]: Range, share: number): number {
  return low + (high - low) * Math.min(Math.max(share, 0), 1);
}

export function followPointer(graph: HTMLElement, draggable: boolean, listeners: Listeners): void {
  let follow: ((event: PointerEvent) => void) | undefined;
  graph.addEventListener("pointerdown", (press) => {
    const inPlot = (press.target as Element).closest(".nsewdrag");
    if (!inPlot || press.button !== 0 || graph.closest("fieldset:disabled")) return;
    listeners.prepare();
    // The axes of the press serve the whole drag: if they followed the point, it would run away.
    const { xaxis, yaxis } = (graph as HTMLElement & Figure).layout;
    const box = (graph.querySelector(".nsewdrag") ?? inPlot).getBoundingClientRect();
    const report = ({ clientX, clientY }: PointerEvent, dragging: boolean) =>
      listeners.report(
        along(xaxis.range, (clientX - box.left) / box.width),
        along(yaxis.range, (box.bottom - clientY) / box.height),
        dragging,
      );
    report(press, false);
    if (!draggable) return;
    let moved = false;
    follow = (event) => {
      moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > SLACK;
      if (moved) report(event, true);
    };
    graph.setPointerCapture(press.pointerId);
  });
  graph.addEventListener("pointermove", (event) => follow?.(event));
  graph.addEventListener("lostpointercapture", () => (follow = undefined));
}
