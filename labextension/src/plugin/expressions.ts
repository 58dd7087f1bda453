/** A node's expression in an editor: its mark, and which one the pointer is on. */
import { StateEffect, StateField, type Text } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView } from "@codemirror/view";

import type { Range } from "./lines";

const light = StateEffect.define<Range & { decoration: Decoration }>();
const dim = StateEffect.define<Decoration>();

/** One mark at a time, which goes when the text is edited. */
const litExpression = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(before, { docChanged, effects }) {
    let marks = docChanged ? Decoration.none : before;
    for (const effect of effects) {
      if (effect.is(dim)) marks = marks.update({ filter: (_, __, each) => each !== effect.value });
      if (!effect.is(light)) continue;
      const { decoration, from, to } = effect.value;
      marks = Decoration.set(decoration.range(from, to));
    }
    return marks;
  },
  provide: (field) => EditorView.decorations.from(field),
});

export function lightRange(view: EditorView, range: Range, until: AbortSignal): void {
  if (!view.state.field(litExpression, false)) {
    view.dispatch({ effects: StateEffect.appendConfig.of(litExpression) });
  }
  const decoration = Decoration.mark({ class: "al-expression" });
  view.dispatch({ effects: light.of({ ...range, decoration }) });
  until.addEventListener("abort", () => view.dispatch({ effects: dim.of(decoration) }));
}

/** Tells the index of the shortest range under the pointer, whenever that changes. */
export function followPointer(
  view: EditorView,
  findRanges: () => (Range | undefined)[],
  hovered: (index: number | null) => void,
  signal: AbortSignal,
): void {
  let searched: Text | undefined;
  let shortestFirst: (Range & { index: number })[] = [];
  let last: number | null = null;
  const tell = (index: number | null) => index !== last && hovered((last = index));
  const move = (event: MouseEvent) => {
    if (searched !== view.state.doc) {
      searched = view.state.doc;
      shortestFirst = findRanges()
        .flatMap((range, index) => (range ? [{ ...range, index }] : []))
        .sort((a, b) => a.to - a.from - (b.to - b.from));
    }
    const position = characterAt(view, event);
    tell(shortestFirst.find(({ from, to }) => from <= position && position < to)?.index ?? null);
  };
  view.contentDOM.addEventListener("mousemove", move, { signal });
  view.contentDOM.addEventListener("mouseleave", () => tell(null), { signal });
}

/** The editor gives the nearest gap between characters, also far beyond a line's end. */
function characterAt(view: EditorView, { clientX: x, clientY: y }: MouseEvent): number {
  const gap = view.posAtCoords({ x, y });
  const box = gap === null ? null : view.coordsAtPos(gap);
  if (gap === null || !box) return -1;
  return x < box.left ? gap - 1 : gap;
}
