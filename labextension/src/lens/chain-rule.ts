/** The chain rule in numbers: arriving gradient × local derivative = what is sent. */
import { h } from "../shared/dom";
import { formatNumber } from "./format";
import { hintSpan } from "./parts";
import type { ChainRule } from "./types";

/** A wider Jacobian would not fit the inspector. The Jacobian tab draws it. */
const MOST_COLUMNS = 4;

export function chainRule(input: string, rule: ChainRule): HTMLElement | null {
  const { arriving, local, sent, is_elementwise } = rule;
  const column = (values: number[]) => values.map((value) => [value]);
  // Vectors stand upright, so the Jacobian is transposed and comes first: Jᵀ · g.
  const transposed = sent.map((_, element) => local.map((row) => row[element]));
  const single = local.length === 1;
  if (!single && arriving.length > MOST_COLUMNS) return null;
  const gradient = factor("arrives", column(arriving));
  const derivative = factor(single ? "local derivative" : "local derivatives, Jᵀ", transposed);
  const sign = (text: string) => h("span", { class: "al-sign" }, text);
  const elementwise = is_elementwise || single;
  return h(
    "div",
    { class: "al-chain", role: "group", "aria-label": `Chain rule for ${input}` },
    elementwise ? [gradient, sign("×"), derivative] : [derivative, sign("@"), gradient],
    h("div", { class: "al-chain-result" }, sign("="), factor(`to ${input}`, column(sent))),
  );
}

function factor(label: string, rows: number[][]): HTMLElement {
  const digits = rows[0].length > 1 ? 3 : 4;
  const cells = (row: number[]) => row.map((value) => h("td", {}, formatNumber(value, digits)));
  const table = h(
    "table",
    { class: rows.flat().length > 1 ? "al-matrix" : null },
    rows.map((row) => h("tr", {}, cells(row))),
  );
  return h("div", { class: "al-factor" }, hintSpan(label), table);
}
