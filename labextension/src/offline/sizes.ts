/** The twin of graph/sizes.py. */
import type { FoldingTable, GradientSize } from "./types";

export const NO_GRADIENT: GradientSize = {
  norm: null,
  state: "none",
  nans: 0,
  infs: 0,
  negative: false,
};

export const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

/** The first of the items whose keys are greatest, as Python's `max` finds it. */
export function greatest<Item>(items: Item[], keys: (item: Item) => number[]): Item {
  return items.reduce((best, item) => {
    const others = keys(best);
    const lead = keys(item).map((key, at) => key - others[at]);
    return (lead.find(Boolean) ?? 0) > 0 ? item : best;
  });
}

export function jointSize(sizes: GradientSize[]): GradientSize {
  const present = sizes.filter(({ state }) => state !== "none");
  if (present.length < 2) return present[0] ?? NO_GRADIENT;
  const nans = sum(present.map((size) => size.nans));
  const infs = sum(present.map((size) => size.infs));
  const norms = present.flatMap(({ norm }) => norm ?? []);
  const norm = norms.length ? norms.reduce((total, next) => Math.hypot(total, next)) : null;
  const zero = present.every(({ state }) => state === "zero");
  const state = nans || infs ? "non-finite" : zero ? "zero" : "ok";
  return { norm, state, nans, infs, negative: false };
}

export function largestSize(sizes: GradientSize[]): GradientSize {
  const present = sizes.filter(({ state }) => state !== "none");
  if (!present.length) return NO_GRADIENT;
  const largest = greatest(present, ({ nans, infs, norm }) => [+!!nans, +!!infs, norm ?? 0]);
  return sizes.length > 1 ? { ...largest, negative: false } : largest;
}

/** The gradient of those results of `sequence[start:stop]` that are used outside it. */
export function spanSize({ nodes, sequence }: FoldingTable, start: number, stop: number) {
  const rows = sequence.slice(start, stop).map((node) => nodes[node]);
  const leaving = rows.filter(({ last_use }) => last_use < start || last_use >= stop);
  return jointSize(leaving.map(({ gradient }) => gradient));
}
