/** Finds modules and nodes anywhere in the graph, folded or not. */
import { errorBox } from "../shared/controls";
import { h, setChildren } from "../shared/dom";
import type { Lens } from "./lens";
import { hint, icon } from "./parts";
import type { Match } from "./types";

export function searchBox(lens: Lens, chosen: () => void): HTMLElement {
  const id = `al-results-${lens.view}`;
  // A list that scrolls would be a tab stop, and it closes as the focus leaves for it.
  const attributes = { role: "listbox", id, hidden: true, tabindex: -1 };
  const list = h("div", { class: "al-popover al-results", ...attributes });
  let found: Match[] = [];
  let active = 0;
  let pending: Promise<void> = Promise.resolve();

  const open = (shown: boolean) => {
    list.hidden = !shown;
    input.setAttribute("aria-expanded", String(shown));
  };
  const choose = async (index: number) => {
    if (!found[index]) return;
    open(false);
    const { node, group } = found[index];
    if (group) {
      await lens.fold({ action: "open", group });
      lens.select(group);
      lens.emit("found", group);
    } else await lens.reveal(node);
    chosen();
  };
  const option = ({ name, detail }: Match, index: number) =>
    h(
      "div",
      { role: "option", id: `${id}-${index}`, onclick: () => void choose(index) },
      h("b", {}, name),
      hint(detail),
    );
  const activate = (index: number) => {
    active = (index + found.length) % found.length;
    for (const [at, row] of [...list.querySelectorAll<HTMLElement>("[role=option]")].entries()) {
      row.setAttribute("aria-selected", String(at === active));
      if (at === active) list.scrollTop = row.offsetTop - list.clientHeight / 2;
    }
    input.setAttribute("aria-activedescendant", `${id}-${active}`);
  };
  const search = async () => {
    const text = input.value;
    if (text.trim()) {
      const reply = await lens.request("lens.search", { view: lens.view, text }).catch(errorBox);
      if (text !== input.value) return;
      found = Array.isArray(reply) ? reply : [];
      const nothing = Array.isArray(reply) ? hint("Nothing matches.") : reply;
      setChildren(list, found.length ? found.map(option) : nothing);
    } else found = [];
    open(Boolean(text.trim()) && document.activeElement === input);
    activate(0);
  };
  const onkeydown = (event: KeyboardEvent) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) activate(active + move);
    else if (event.key === "Enter") void pending.then(() => choose(active));
    else return;
    event.preventDefault();
  };
  const input = h("input", {
    class: "al-input",
    type: "search",
    role: "combobox",
    placeholder: "Search",
    "aria-label": "Search nodes, tensors, modules and code",
    "aria-controls": id,
    "aria-expanded": false,
    spellcheck: "false",
    oninput: () => void (pending = search()),
    onfocus: () => void (pending = search()),
    onblur: () => open(false),
    onkeydown,
  });
  // A click on a result must not take the focus away first.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  return h("div", { class: "al-anchor al-search" }, icon("search"), input, list);
}
