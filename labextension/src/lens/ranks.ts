/** The rank picker: a distributed job as one lens, or one rank's own lens in its place. */
import { type Child, h, setChildren } from "../shared/dom";
import { counted } from "./format";
import type { Lens } from "./lens";
import { button, fillWhenReady, hintSpan } from "./parts";

/** Goes above `merged`, which it hides while a single rank is on show. */
export function rankPicker(lens: Lens, merged: HTMLElement): Child {
  const { ranks } = lens.opening;
  const { kernel } = lens;
  if (!ranks || !kernel) return null;
  const [single, failure] = [h("div"), h("div")];
  const note = hintSpan(`The findings are those of all ranks. The graph is rank ${ranks.shown}’s.`);
  let shown = new AbortController();
  const choose = (rank: number | null, finding: number | null = null) => {
    shown.abort();
    const { signal } = (shown = new AbortController());
    const place = h("div");
    select.value = String(rank ?? "");
    note.hidden = merged.hidden = rank !== null;
    setChildren(single, rank !== null && place);
    void fillWhenReady(failure, async () => {
      if (rank === null) return null;
      const reference = await lens.request("lens.rank", { view: lens.view, rank, finding });
      if (!signal.aborted) await kernel.embed(reference, place, signal);
      return null;
    });
  };
  const select = h(
    "select",
    {
      class: "al-input",
      "aria-label": "Rank",
      onchange: () => choose(select.value ? Number(select.value) : null),
    },
    h("option", { value: "" }, `All ${counted(ranks.statuses.length, "rank")}`),
    ranks.statuses.map((status, value) =>
      h("option", { value, disabled: status === "missing" }, `Rank ${value}: ${status}`),
    ),
  );
  lens.on("rank", ([rank, finding]) => {
    choose(rank, finding);
    select.focus({ preventScroll: true });
  });
  return [h("div", { class: "al-row al-ranks" }, select, note), failure, single];
}

/** For a finding that lies in another rank's graph than the one on show. */
export function rankLink(lens: Lens, finding: number): Child {
  const { ranks } = lens.opening;
  const origin = ranks?.origins[finding];
  if (!origin || origin[0] === ranks.shown || origin[1] === null) return null;
  const show = () => lens.emit("rank", origin);
  return [" ", button(`Show it on rank ${origin[0]}`, show, { class: "al-link" })];
}
