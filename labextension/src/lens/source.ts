/** The user's code: a few lines around a location, and a link to it. */
import { type Child, h } from "../shared/dom";
import type { Lens } from "./lens";
import type { Location, SourceLine } from "./types";

const KEYWORDS =
  "and|as|assert|async|await|class|def|del|elif|else|except|finally|for|from|if|import|in|is|" +
  "lambda|not|or|pass|raise|return|try|while|with|yield|None|True|False";
const TOKEN = new RegExp(
  `(#.*)|("[^"]*"|'[^']*')|\\b(${KEYWORDS})\\b|\\b(\\d[\\d_.]*(?:e-?\\d+)?)|[\\w]+|[^]`,
  "g",
);
/** The kernel holds a traced cell with its first line turned into a comment. */
const COMMENTED_MAGIC = /^# (?=%%autograd_lens)/;
const TOKEN_CLASSES = ["al-comment", "al-string", "al-keyword", "al-number"];

export function highlight(code: string): Child[] {
  return [...code.matchAll(TOKEN)].map(([text, ...groups]) => {
    const kind = TOKEN_CLASSES[groups.findIndex(Boolean)] as string | undefined;
    return kind ? h("span", { class: kind }, text) : text;
  });
}

/** With the JupyterLab extension, a button that goes there. */
export function locationLink(lens: Lens, location: Location): HTMLElement {
  const text = `${location.label || location.file}, line ${location.line}`;
  const { extension } = lens.page;
  if (!extension) return h("span", { class: "al-place", title: location.file }, text);
  const go = async () => {
    if (!(await extension.reveal(location))) lens.emit("notice", `${text} is no longer there.`);
  };
  return h("button", { class: "al-link al-place", type: "button", onclick: () => void go() }, text);
}

/** The part of a line that belongs to the location's expression, in characters. */
function columnsOf({ number, text }: SourceLine, at: Location): [number, number] | undefined {
  const { span, expression } = at;
  if (!span || number < span.line || number > span.end_line) return undefined;
  const characters = [...text];
  const start = number === span.line ? span.column : Math.max(text.search(/\S/), 0);
  const end = number === span.end_line ? span.end_column : characters.length;
  // A line that has lost its indentation no longer fits the columns.
  const fits = span.line < span.end_line || characters.slice(start, end).join("") === expression;
  return fits ? [start, end] : undefined;
}

function markedLine(line: SourceLine, indent: number, at: Location | number): Child[] {
  const characters = [...line.text];
  const part = (start: number, end?: number) =>
    highlight(characters.slice(start, end).join("").replace(COMMENTED_MAGIC, ""));
  const columns = typeof at === "number" ? undefined : columnsOf(line, at);
  if (!columns) return part(indent);
  const [start, end] = columns;
  return [part(indent, start), h("mark", { class: "al-expression" }, part(start, end)), part(end)];
}

/** Marks the line of `at` and, where it is a location that has one, its expression. */
export function sourceExcerpt(lines: SourceLine[], at: Location | number, severity = ""): Child {
  const marked = typeof at === "number" ? at : at.line;
  const filled = lines.filter(({ text }) => text.trim());
  if (!filled.length) return null;
  const indent = Math.min(...filled.map(({ text }) => text.search(/\S/)));
  const shown = lines.slice(lines.indexOf(filled[0]), lines.indexOf(filled[filled.length - 1]) + 1);
  const rows = shown.map((line) =>
    h(
      "div",
      { "aria-current": line.number === marked ? "location" : null },
      h("span", { class: "al-line-number" }, line.number),
      h("span", {}, markedLine(line, indent, at)),
    ),
  );
  return h("div", { class: "al-source", "data-severity": severity }, rows);
}
