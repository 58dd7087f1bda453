/** Finds traced code in an editor's text. Code may have moved since, so its text decides. */
import type { Text } from "@codemirror/state";

import type { SourceLocation } from "../shared/context";

/** The index of the line with the location's text that is nearest to where it was. */
export function findLine(source: string, { code, line }: SourceLocation): number | undefined {
  const text = code.replace(/…$/, "");
  if (!text) return undefined;
  const holds = (candidate: string) =>
    text === code && !candidate.includes("%autograd_lens")
      ? candidate.trim() === text
      : candidate.includes(text);
  const distance = (index: number) => Math.abs(index + 1 - line);
  return source
    .split("\n")
    .flatMap((candidate, index) => (holds(candidate) ? [index] : []))
    .sort((a, b) => distance(a) - distance(b))
    .at(0);
}

export interface Range {
  from: number;
  to: number;
}

/** Where the location's expression lies now, given the index at which `findLine` found it. */
export function findExpression(doc: Text, index: number, location: SourceLocation) {
  const { span, expression = "" } = location;
  const moved = index + 1 - location.line;
  if (!span || span.line + moved < 1 || span.end_line + moved > doc.lines) return undefined;
  const offset = (number: number, column: number) => {
    const { from, text } = doc.line(number + moved);
    // Python counts characters, and the editor counts UTF-16 units.
    return from + [...text].slice(0, column).join("").length;
  };
  const bare = (text: string) => text.replace(/\s|…$/g, "");
  const range = {
    from: offset(span.line, span.column),
    to: offset(span.end_line, span.end_column),
  };
  const found = bare(doc.sliceString(range.from, range.to));
  const wanted = bare(expression);
  // An expression of several lines has lost its comments, so only its start can be compared.
  const same = span.line < span.end_line ? found[0] === wanted[0] : found.startsWith(wanted);
  if (wanted && same) return range;
  // A line magic's columns count from its code, and a line may have been indented since.
  const line = doc.line(index + 1);
  const start = expression ? line.text.indexOf(expression) : -1;
  if (start < 0 || start !== line.text.lastIndexOf(expression)) return undefined;
  return { from: line.from + start, to: line.from + start + expression.length };
}
