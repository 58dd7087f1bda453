/** The inspector while stepping: what has met at a node, what it sent, and how the leaves fare. */
import { type Child, h } from "../shared/dom";
import { formatNumber, formatShape, sizeOf } from "./format";
import type { Lens } from "./lens";
import { outputName } from "./node-panel";
import {
  button,
  checkbox,
  fillWhenReady,
  hint,
  hintSpan,
  nodeButton,
  section,
  sizeBadge,
} from "./parts";
import { addressed, isSmall, tensorRow, tensorView } from "./tensor-view";
import type {
  Edge,
  LeafChange,
  Meeting,
  NodeFacts,
  StepCommand,
  StepDetail,
  TensorAddress,
} from "./types";

const STATES = {
  done: "This node has run.",
  partial: "Part of this has run.",
  ready: "Ready: all of its gradients have arrived.",
  waiting: "Waiting for gradients from above.",
  outside: "This backward pass does not get here.",
};

export async function stepPanel(lens: Lens, facts: NodeFacts): Promise<Child[]> {
  const { view } = lens;
  const [detail, leaves] = await Promise.all([
    lens.request("lens.step_detail", { view, node: facts.id }),
    leafSection(lens),
  ]);
  const refusal = h("div");
  const edit = (command: StepCommand) =>
    void fillWhenReady(refusal, () => lens.edit({ node: facts.id, ...command }).then(() => null));
  const needed = detail.state === "outside" ? [] : facts.inputs.filter((e) => e.target !== null);
  const identity = checkbox("Treat it as the identity", detail.identity, (on) =>
    edit({ action: "identity", on }),
  );
  identity.querySelector("input")?.setAttribute("data-key", "identity");
  const secret = facts.kind === "leaf" && lens.concealsArrival(lens.selection?.box ?? null);
  return [
    h("div", { class: "al-why" }, STATES[detail.state], !!detail.hook && ` ${detail.hook}`),
    detail.meetings.length > 0 &&
      !secret &&
      section(
        "Arrives",
        detail.meetings.map((at, slot) => meeting(lens, facts, at, slot)),
      ),
    needed.length > 0 &&
      section(
        "Sends",
        needed.map((edge) => sent(lens, edge, detail)),
      ),
    needed.length > 0 &&
      section(
        "What if",
        needed.map((edge) => replacer(edge, detail, edit)),
        detail.can_be_identity && identity,
        refusal,
      ),
    leaves,
  ];
}

function numbers(lens: Lens, address: TensorAddress) {
  return () => tensorView(lens, addressed(lens, address));
}

function meeting(lens: Lens, facts: NodeFacts, { parts, count, total }: Meeting, slot: number) {
  const tensor = facts.outputs[slot];
  const node = facts.id;
  const rows = parts.map(({ source, name, done, edited, summary }, part) => {
    const label = [
      part ? "+ " : "",
      "from ",
      source === null ? name : nodeButton(lens, source, name),
    ];
    if (!done) return tensorRow({ label, badge: hintSpan("not yet") });
    const content = numbers(lens, { node, role: "part", keys: [slot, part] });
    const badge = edited && hintSpan("edited");
    const open = isSmall(tensor) && count <= 4;
    return tensorRow({
      label,
      tensor,
      summary,
      badge,
      content: summary ? content : undefined,
      open,
    });
  });
  const complete = parts.every(({ done }) => done);
  const sum = tensorRow({
    label: h("b", {}, complete ? "= sum" : "= sum so far"),
    tensor,
    summary: total,
    content: total ? numbers(lens, { node, role: "arrived", keys: [slot] }) : undefined,
    open: isSmall(tensor),
  });
  return [
    facts.outputs.length > 1 && hint(outputName(tensor, slot)),
    count === 0 && hint("No gradient comes for this output."),
    rows,
    count > parts.length && hint(`and ${count - parts.length} more`),
    count > 1 && sum,
  ];
}

function sent(lens: Lens, { source: node, index, name, tensor }: Edge, detail: StepDetail): Child {
  const { summary, edited } = detail.sent[index];
  if (detail.state !== "done" || lens.conceals(node)) {
    const reason = lens.conceals(node) ? "hidden by the quiz" : "not yet";
    return tensorRow({ label: name, tensor, badge: hintSpan(reason) });
  }
  const content = summary ? numbers(lens, { node, role: "sent", keys: [index] }) : undefined;
  const badge = edited && hintSpan("edited");
  return tensorRow({ label: name, tensor, summary, badge, content, open: isSmall(tensor) });
}

function replacer(edge: Edge, detail: StepDetail, edit: (command: StepCommand) => void): Child {
  const { index, name, tensor } = edge;
  const input = h("input", {
    class: "al-input al-mono",
    "aria-label": `New gradient for ${name}`,
    "data-key": `replace-${index}`,
    placeholder: `numbers (${formatShape(tensor?.shape ?? [])}) or a variable`,
    spellcheck: "false",
  });
  const onsubmit = (event: Event) => {
    event.preventDefault();
    edit({ action: "replace", index, text: input.value });
  };
  const undo = () => edit({ action: "replace", index, text: null });
  return h(
    "form",
    { class: "al-field", onsubmit },
    h("span", { class: "al-tensor-name" }, name),
    input,
    h(
      "button",
      { class: "al-button", "aria-label": `Replace the gradient for ${name}` },
      "Replace",
    ),
    detail.sent[index].edited && !detail.identity && button("Undo", undo),
  );
}

export async function leafSection(lens: Lens): Promise<Child> {
  if (lens.quiz) return null;
  const leaves = await lens.request("lens.step_leaves", { view: lens.view });
  const verdict = ({ complete, changed, difference }: LeafChange) => {
    if (!complete) return hintSpan("not yet");
    if (!changed) return hintSpan("same");
    return h(
      "b",
      { "data-severity": "note" },
      isNaN(difference) ? "changed" : `changed by ${formatNumber(difference)}`,
    );
  };
  const rows = leaves.map((leaf) => {
    const stepped = (leaf.complete || leaf.stepped) && sizeBadge(sizeOf(leaf.stepped));
    const cells = [nodeButton(lens, leaf.node, leaf.name), stepped, sizeBadge(sizeOf(leaf.real))];
    return h(
      "tr",
      {},
      [...cells, verdict(leaf)].map((cell) => h("td", {}, cell)),
    );
  });
  const head = h(
    "tr",
    {},
    ["Leaf", "Stepped", "Real run", ""].map((text) => h("th", {}, text)),
  );
  const table = h("table", { class: "al-table", "aria-label": "Leaves" }, head, rows);
  return section("Leaves", h("div", { class: "al-scroller" }, table));
}
