/** Calls the selected node, and shows one result for each input. */
import { copyButton } from "../shared/controls";
import { type Child, h } from "../shared/dom";
import { formatShape } from "./format";
import type { Lens } from "./lens";
import {
  button,
  checkbox,
  fillWhenReady,
  hint,
  hintSpan,
  scrollWithinPanel,
  section,
} from "./parts";
import { SeedPicker } from "./seed-picker";
import { addressed, tensorRow, tensorView } from "./tensor-view";
import type { CallRow, NodeFacts } from "./types";

const MOST_OPEN_RESULTS = 4;

export interface CallHost {
  /** Shows the kernel's widget of that reference under the lens. */
  openGraph(reference: string, title: string): void;
  /** A guess was made, so the node's result may be shown. */
  answered(): void;
}

export function callPanel(lens: Lens, facts: NodeFacts, host: CallHost): HTMLElement {
  const { view } = lens;
  const node = facts.id;
  let createGraph = false;
  const result = h("div", { class: "al-result", role: "region", "aria-label": "Call result" });
  const outdate = () => result.classList.toggle("al-outdated", result.hasChildNodes());
  const pickers = facts.outputs.map((_, slot) => new SeedPicker(lens, facts, slot, outdate));
  const choice = () => ({ node, seeds: pickers.map((p) => p.seed), create_graph: createGraph });
  const guesses = lens.conceals(node) ? guessFields(facts) : [];

  const run = async (): Promise<Child> => {
    const typed = guesses.map((field) => field?.value.trim() || null);
    if (lens.conceals(node) && guesses.some(Boolean) && !typed.some(Boolean)) {
      return hint("Type a guess first. The result stays hidden until then.");
    }
    const reply = await lens.request("lens.call", { view, ...choice(), guesses: typed });
    if (lens.conceals(node)) {
      lens.answer(node);
      host.answered();
    }
    const openGraph = async () => {
      const reference = await lens.request("lens.open_result", { view, node });
      host.openGraph(reference, `The graph of ${facts.name}’s result`);
      return null;
    };
    const failure = h("div");
    return [
      await Promise.all(reply.rows.map((row, index) => resultRow(lens, node, row, index))),
      reply.differentiable && button("Open as graph", () => fillWhenReady(failure, openGraph)),
      createGraph && !reply.differentiable && hint("The result is a constant: it has no graph."),
      failure,
    ];
  };
  const onsubmit = (event: Event) => {
    event.preventDefault();
    result.classList.remove("al-outdated");
    void fillWhenReady(result, run).then(() => scrollWithinPanel(panel));
  };

  const call = h("button", { class: "al-button al-primary al-call", type: "submit" }, "Call");
  const several = pickers.length > 1;
  const choices = pickers.map((picker, slot) => [
    h(
      "div",
      { class: "al-seed" },
      several && hintSpan(facts.outputs[slot]?.name || `output ${slot}`),
      picker.select,
      !several && call,
    ),
    picker.details,
  ]);
  const copy = copyButton("Copy as Python", () => lens.request("lens.call_source", choice()));
  copy.setAttribute("type", "button");
  const keepGraph = checkbox("create_graph", false, (on) => {
    createGraph = on;
    outdate();
  });
  const form = h(
    "form",
    { onsubmit, novalidate: true },
    choices,
    guesses.map((field, index) => {
      const label = `Your guess for ${facts.inputs[index].name}`;
      return field && h("label", { class: "al-field" }, label, field);
    }),
    h("div", { class: "al-call-options" }, several && call, keepGraph, copy),
  );
  const panel = section("Call it with", form, result);
  return panel;
}

function guessFields({ inputs }: NodeFacts): (HTMLInputElement | null)[] {
  return inputs.map(({ target, tensor }) => {
    if (target === null) return null;
    const placeholder = tensor ? formatShape(tensor.shape) : "";
    return h("input", { class: "al-input al-mono", placeholder, spellcheck: "false" });
  });
}

async function resultRow(lens: Lens, node: number, row: CallRow, index: number): Promise<Child> {
  const { name: label, tensor, summary, correct } = row;
  if (!tensor) {
    return tensorRow({ label, badge: hintSpan(row.needed ? "None" : "None: needs no gradient") });
  }
  const open = index < MOST_OPEN_RESULTS;
  const load = () => tensorView(lens, addressed(lens, { node, role: "result", keys: [index] }));
  // The result appears whole, not as headings that fill in later.
  const ready = open ? await load() : null;
  const badge =
    correct !== null &&
    h("b", { "data-severity": correct ? "ok" : "warning" }, correct ? "✓ Right" : "✗ Not quite");
  return tensorRow({ label, tensor, summary, badge, open, content: async () => ready ?? load() });
}
