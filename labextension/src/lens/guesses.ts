/** Asks for a guess at what a node sends, and judges it without showing the answer. */
import { type Child, h } from "../shared/dom";
import { counted } from "./format";
import type { Lens } from "./lens";
import { button, fillWhenReady, hint, hintSpan, scrollWithinPanel } from "./parts";
import type { PageSource } from "./tensor-view";
import type { NodeFacts, TensorPage } from "./types";

const TOLERANCE = 0.01;
const WORDS: Record<string, number | undefined> = { nan: NaN, inf: Infinity, none: 0 };

/** The true gradient for each input, or null where the node sends none. */
export type Truths = (PageSource | null)[];

export class Guesses {
  readonly el: HTMLElement;
  private readonly fields = new Map<number, HTMLInputElement>();

  constructor(
    lens: Lens,
    private readonly facts: NodeFacts,
  ) {
    const rows = facts.inputs.map(({ index, name, target, tensor }) => {
      if (target === null) return null;
      const count = tensor?.shape.reduce((product, size) => product * size, 1) ?? 1;
      const placeholder = count === 1 ? "a number or a fraction" : "numbers, row by row";
      const field = h("input", { class: "al-input al-mono", placeholder, spellcheck: "false" });
      this.fields.set(index, field);
      const label = h("span", { class: "al-clipped" }, `Your guess for ${name}`);
      return h("label", { class: "al-field" }, label, field);
    });
    this.el = h("div", { hidden: !lens.quiz.hides({ sentBy: facts.id }) }, rows);
  }

  /** Null if every guess is right. Otherwise what to show in the answer's place. */
  async judge(truths: Truths, reveal: () => unknown): Promise<Child> {
    const typed = [...this.fields].map(([index, { value }]) => ({ index, guess: numbers(value) }));
    const retry = (...words: Child[]) =>
      h("div", { class: "al-row al-retry" }, h("span", {}, words), button("Reveal", reveal));
    if (typed.length && typed.every(({ guess }) => !guess.length)) {
      return retry("Type a guess first.");
    }
    const faults = await Promise.all(typed.map(({ index, guess }) => fault(guess, truths[index])));
    if (faults.every((each) => each === null)) return null;
    const rows = typed.map(({ index }, at) =>
      h(
        "div",
        { class: "al-row" },
        h("span", { class: "al-tensor-name" }, this.facts.inputs[index].name),
        faults[at] === null ? rightBadge() : hintSpan(`✗ ${faults[at]}`),
      ),
    );
    const verdict = h("b", { "data-severity": "warning" }, "Not quite.");
    return [rows, retry(verdict, " Try again, or")];
  }
}

export function rightBadge(): HTMLElement {
  return h("b", { "data-severity": "ok" }, "✓ Right");
}

/** The guesses with a button of their own, for where there is no Call to press. */
export function guessForm(lens: Lens, facts: NodeFacts, truths: Truths): HTMLElement {
  const guesses = new Guesses(lens, facts);
  const outcome = h("div", { class: "al-result", role: "region", "aria-label": "Quiz result" });
  const judge = async () => {
    const reveal = () => lens.quiz.settle(facts.id, "revealed");
    const wrong = await guesses.judge(truths, reveal);
    if (!wrong) lens.quiz.settle(facts.id, "right");
    return wrong;
  };
  const onsubmit = (event: Event) => {
    event.preventDefault();
    void fillWhenReady(outcome, judge).then(() => scrollWithinPanel(outcome));
  };
  const submit = h("button", { class: "al-button al-primary", type: "submit" }, "Guess");
  const row = h("div", { class: "al-field" }, submit, hint("One number stands for all elements."));
  return h("form", { onsubmit }, guesses.el, row, outcome);
}

/** Reads `0.5, -1/3` or `[[1, 2], [3, nan]]`. The text is never evaluated. */
function numbers(text: string): number[] {
  const tidy = text.replaceAll("−", "-").replace(/\s*\/\s*/g, "/");
  return (tidy.match(/[^\s,;()[\]]+/g) ?? []).map((word) => {
    const parts = word.split("/").map((part) => {
      const named = WORDS[part.toLowerCase().replace(/^[-+]/, "")];
      if (typeof named === "number") return part.startsWith("-") ? -named : named;
      return part && !isNaN(Number(part)) ? Number(part) : null;
    });
    const [numerator, denominator = 1] = parts;
    if (parts.length <= 2 && numerator !== null && denominator !== null) {
      return numerator / denominator;
    }
    throw new Error(`“${word}” is not a number. Type numbers such as 0.5, 1/2 or -2e-3.`);
  });
}

/** What is wrong with a guess, in words that give no value away. Null if it is right. */
async function fault(guess: number[], source: PageSource | null): Promise<string | null> {
  if (!guess.length) return "no guess yet";
  if (!source) return guess.every((value) => value === 0) ? null : "not this";
  const first = await source(null);
  const { count, min, max } = first.summary;
  if (guess.length !== 1 && guess.length !== count) return `it has ${counted(count, "number")}`;
  const complex = first.dtype.includes("complex");
  if (complex && first.imaginary?.data.every((part) => part === 0) !== true) {
    return "it is complex, and cannot be guessed here";
  }
  const truth = guess.length === 1 && !complex ? extremes(first) : await elements(first, source);
  if (!truth) return "it is too large to guess element by element";
  // Rounding leaves specks where the true value is zero.
  const speck = 1e-6 * (Math.max(Math.abs(min), Math.abs(max)) || 0);
  const close = (value: number, at: number) => {
    const typed = guess[at % guess.length];
    if (!isFinite(value)) return Object.is(typed, value);
    return Math.abs(typed - value) <= TOLERANCE * Math.abs(value) + speck;
  };
  return truth.every(close) ? null : "not this";
}

/** One number is right for a whole tensor if it is right for these. */
function extremes({ summary: { min, max, nans, infs }, values }: TensorPage): number[] {
  // The first page shows a non-finite element if there is one.
  const faults = nans + infs ? Array.from(values.data).filter((value) => !isFinite(value)) : [];
  return [...(isNaN(min) ? [] : [min, max]), ...(nans ? [NaN] : []), ...faults];
}

/** Every element in row-major order, or null if a slice comes thinned. */
async function elements(first: TensorPage, source: PageSource): Promise<number[] | null> {
  if (first.block.some((size) => size > 1)) return null;
  let indices: number[][] = [[]];
  for (const size of first.shape.slice(0, -2)) {
    indices = indices.flatMap((index) => Array.from({ length: size }, (_, at) => [...index, at]));
  }
  const pages = indices.length === 1 ? [first] : await Promise.all(indices.map(source));
  return pages.flatMap((page) => Array.from(page.values.data));
}
