/** What the Terms and Samples sheets share: their step, and the wait for their numbers. */
import { errorBox } from "../shared/controls";
import { type Child, h } from "../shared/dom";
import type { Lens } from "./lens";
import { hint, prose } from "./parts";
import { followStep, stepPicker } from "./step-picker";

/** Shows the current step if it is one of `steps`, and otherwise the nearest. */
export function attributionSheet(
  lens: Lens,
  steps: number[],
  signal: AbortSignal,
  content: (step: number) => Promise<Child>,
): HTMLElement {
  const bar = h("progress", { "aria-label": "Progress" });
  const waiting = h("div", { class: "al-sheet-bar al-waiting" }, "Running backward passes…", bar);
  lens.on("progress", ([value, max]) => Object.assign(bar, { max, value }), signal);
  const sheet = followStep(lens, signal, async (wanted) => {
    const distance = (step: number) => Math.abs(step - (wanted ?? steps[steps.length - 1]));
    const step = steps.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    bar.removeAttribute("value");
    const elsewhere = wanted !== null && wanted !== step;
    const picker = h(
      "div",
      { class: "al-sheet-bar" },
      stepPicker(steps, step, (chosen) => lens.chooseStep(chosen)),
      elsewhere && h("span", { class: "al-muted" }, `The nearest to step ${wanted} that is kept.`),
    );
    // A refusal, such as for want of a batch axis, is an answer and not a failure.
    const refusal = (error: Error) =>
      error.name === "UnavailableError" ? hint(prose(error.message)) : errorBox(error);
    return [picker, await content(step).catch(refusal)];
  });
  return h("div", { class: "al-attribution" }, waiting, sheet);
}

export function shareBar(share: number): HTMLElement {
  return h("span", { class: "al-share", style: `--al-share: ${100 * share || 0}%` });
}
