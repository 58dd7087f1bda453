/** Chooses one of the training steps that something is kept of. */
import { type Child, h } from "../shared/dom";
import { formatCount } from "./format";
import type { Lens } from "./lens";
import { iconButton, refill } from "./parts";

/** An element that shows the lens's training step, and follows it. Null is the default step. */
export function followStep(
  lens: Lens,
  signal: AbortSignal,
  content: (step: number | null) => Promise<Child>,
): HTMLElement {
  const el = h("div");
  let shown: number | null | undefined;
  const show = () => {
    if (shown === lens.trainingStep) return;
    void refill(el, () => content((shown = lens.trainingStep)));
  };
  // What is off the screen waits for its turn, since some of these numbers take long.
  lens.on("trainingStep", () => el.isConnected && show(), signal);
  lens.on("pane", () => el.isConnected && show(), signal);
  show();
  return el;
}

/** `steps` is in rising order. A typed step that is not among them gives the nearest. */
export function stepPicker(steps: number[], shown: number, pick: (step: number) => unknown): Child {
  if (steps.length < 2) return shown > 0 && h("span", {}, `Step ${formatCount(shown)}`);
  const choose = (wanted: number | undefined) => {
    const distance = (step: number) => Math.abs(step - (wanted ?? shown));
    const nearest = steps.reduce((best, step) => (distance(step) < distance(best) ? step : best));
    input.value = String(nearest);
    if (nearest !== shown) pick(nearest);
  };
  const input = h("input", {
    class: "al-input",
    ...{ type: "text", inputmode: "numeric", value: shown, "data-key": "training-step" },
    "aria-label": "Training step",
    onchange: () => choose(/^\d+$/.test(input.value.trim()) ? Number(input.value) : shown),
  });
  const turn = (name: "previous" | "next", label: string, to: number | undefined) => {
    const arrow = iconButton(name, label, () => choose(to));
    arrow.dataset.key = `${name}-step`;
    arrow.setAttribute("aria-disabled", String(to === undefined));
    return arrow;
  };
  const at = steps.indexOf(shown);
  return h(
    "span",
    { class: "al-step-picker" },
    "Step",
    turn("previous", "Earlier step", steps[at - 1]),
    input,
    turn("next", "Later step", steps[at + 1]),
  );
}
