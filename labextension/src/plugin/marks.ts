/** A finding's mark on a line of an editor. It follows the line, and goes once that is edited. */
import { StateEffect, StateField } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView } from "@codemirror/view";
import type { CodeMirrorEditor } from "@jupyterlab/codemirror";

import type { LineMark } from "../shared/context";

interface Marked {
  position: number;
  text: string;
  decoration: Decoration;
}

const add = StateEffect.define<Marked>();
const remove = StateEffect.define<Marked["decoration"]>();

const markedLines = StateField.define<Marked[]>({
  create: () => [],
  update(before, { changes, effects, newDoc }) {
    let marks = before.flatMap((mark) => {
      const line = newDoc.lineAt(changes.mapPos(mark.position, 1));
      return line.text.trim() === mark.text ? [{ ...mark, position: line.from }] : [];
    });
    for (const effect of effects) {
      if (effect.is(add)) marks.push(effect.value);
      if (effect.is(remove)) marks = marks.filter((mark) => mark.decoration !== effect.value);
    }
    return marks;
  },
  provide: (field) => EditorView.decorations.from(field, decorate),
});

/** Findings come most likely cause first, so a line shows the first that it has. */
function decorate(marks: Marked[]): DecorationSet {
  const first = new Map(marks.toReversed().map((mark) => [mark.position, mark.decoration]));
  const ranges = [...first].map(([position, decoration]) => decoration.range(position));
  return Decoration.set(ranges, true);
}

export function markLine(
  { editor }: CodeMirrorEditor,
  index: number,
  { severity, message }: LineMark,
  until: AbortSignal,
): void {
  if (until.aborted) return;
  if (!editor.state.field(markedLines, false)) {
    editor.dispatch({ effects: StateEffect.appendConfig.of(markedLines) });
  }
  const decoration = Decoration.line({
    class: `al-mark al-mark-${severity}`,
    attributes: { title: message, "data-finding": `◂ ${severity}` },
  });
  const line = editor.state.doc.line(index + 1);
  editor.dispatch({ effects: add.of({ position: line.from, text: line.text.trim(), decoration }) });
  until.addEventListener("abort", () => editor.dispatch({ effects: remove.of(decoration) }));
}
