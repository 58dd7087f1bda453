/** A scalar's or a tiny tensor's forward value, beside its gradient. */
import { type Child, h } from "../shared/dom";
import { formatNumber } from "./format";
import type { Lens } from "./lens";
import { fillWhenReady, hintSpan } from "./parts";
import { addressed, type PageSource, tensorGrid, type TensorRow, tensorRow } from "./tensor-view";
import type { Edge, TensorAddress } from "./types";

const TINY = 9;

export function inputValue({ target, slot }: Edge): TensorAddress | undefined {
  return target === null ? undefined : { node: target, role: "value", keys: [slot] };
}

/** Like `tensorRow`. `gradient` gives the numbers of the row's summary, unless they are hidden. */
export function withValue(
  lens: Lens,
  address: TensorAddress | undefined,
  gradient: PageSource | null,
  row: TensorRow,
): HTMLElement {
  const shape = row.tensor?.shape ?? [0];
  const count = shape.reduce((product, size) => product * size, 1);
  const oneSlice = shape.slice(0, -2).every((size) => size === 1);
  if (!address || !lens.opening.has_values || !count || count > TINY || !oneSlice) {
    return tensorRow(row);
  }
  // The lens does not see every result, such as one made inside a function of torch's.
  const value = addressed(lens, address)(null).catch(() => null);
  if (count === 1 && !row.tensor?.dtype.includes("complex")) {
    const beside = h("span", { class: "al-value" });
    void fillWhenReady(beside, async () => {
      const page = await value;
      const number = page && formatNumber(page.values.data[0], 4);
      return number && [hintSpan("value "), number, hintSpan(" · gradient")];
    });
    return tensorRow({ ...row, badge: [beside, row.badge] });
  }
  const content = async (): Promise<Child> => {
    const pages = await Promise.all([value, row.summary && gradient?.(null)]);
    const grids = pages.map(
      (page, at) => page && h("div", {}, hintSpan(at ? "gradient" : "value"), tensorGrid(page)),
    );
    return h("div", { class: "al-pair" }, grids);
  };
  return tensorRow({ ...row, content, open: true });
}
