/** A card: a title over plots, facts, a table or code. */
import type { Card, Fact, Plot, Table } from "../generated/explorers.widget";
import { copyButton } from "../shared/controls";
import { h, setChildren } from "../shared/dom";
import type { Actions } from "./actions";
import { controlList } from "./controls";
import { type ItemView, KeyedList } from "./keyed-list";
import type { Painter } from "./plots";

export function factView({ label, value, detail, qualifier }: Fact): HTMLElement {
  return h(
    "div",
    { class: "al-explorer-fact", role: "group", "aria-label": label },
    h("span", {}, `${label} ${qualifier}`.trim()),
    h("strong", {}, value),
    h("span", {}, detail),
  );
}

function tableView({ header, rows, footer }: Table): HTMLElement {
  const row = (cells: string[], tag: "th" | "td") =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  return h(
    "table",
    {},
    h("thead", {}, row(header, "th")),
    h(
      "tbody",
      {},
      rows.map((cells) => row(cells, "td")),
    ),
    h("tfoot", {}, row(footer, "td")),
  );
}

export function cardView(actions: Actions, painter: Painter): ItemView<Card> {
  const title = h("strong");
  const controls = controlList(actions);
  const plots = new KeyedList<Plot>(h("div"), (plot) => painter.add(plot));
  const facts = h("div", { class: "al-explorer-facts" });
  const table = h("div", { class: "al-explorer-table", tabindex: 0 });
  const code = h("pre", { class: "al-code", tabindex: 0 });
  const copy = copyButton("Copy code", () => code.textContent);
  const listing = h("div", { class: "al-explorer-code" }, code, copy);
  const caption = h("p", { class: "al-muted" });
  const heading = h("div", { class: "al-explorer-heading" }, title, controls.element);
  const parts = [heading, plots.element, facts, table, listing, caption];
  const element = h("section", { class: "al-explorer-card" }, parts);
  return {
    element,
    show(card) {
      element.setAttribute("aria-label", card.title);
      element.classList.toggle("al-explorer-wide", card.wide);
      title.textContent = card.title;
      caption.textContent = card.caption;
      code.textContent = card.code;
      listing.hidden = !card.code;
      controls.show(card.controls);
      plots.show(card.plots);
      setChildren(facts, card.facts.map(factView));
      setChildren(table, card.table && tableView(card.table));
    },
  };
}
