/** The band above the graph: one finding at a time, and what the lens could not record. */
import { type Child, h, setChildren } from "../shared/dom";
import { formatCount, formatRanks } from "./format";
import type { Lens } from "./lens";
import { button, hint, icon, iconButton, prose } from "./parts";
import { editable, userLine } from "./places";
import { rankLink } from "./ranks";
import { highlight, locationLink } from "./source";
import type { FindingFacts, Place } from "./types";

const LONGEST_ERROR = 110;

export function findingsBand(lens: Lens): HTMLElement {
  const body = h("div", { class: "al-finding-body", "aria-live": "polite" });
  const count = h("span", { class: "al-muted" });
  const turn = (by: number) => () => {
    const { length } = lens.overview.findings;
    return lens.showFinding(((lens.finding ?? 0) + by + length) % length);
  };
  const pager = h(
    "div",
    { class: "al-pager" },
    iconButton("previous", "Previous finding", turn(-1)),
    count,
    iconButton("next", "Next finding", turn(1)),
  );
  const card = h("section", { class: "al-finding", "aria-label": "Finding" }, pager, body);
  // Only a narrow lens shows this, and leaves the lesser rows out until it is pressed.
  const unfold = () => {
    const open = card.classList.toggle("al-unfolded");
    more.textContent = open ? "Less" : "More";
    more.setAttribute("aria-expanded", String(open));
  };
  const more = button("More", unfold, { class: "al-link al-finding-more", "aria-expanded": false });

  const remarks = h("div");
  const showOrHide = () =>
    (card.hidden = lens.finding === null || lens.step !== null || lens.quiz.hides("whole-pass"));
  const show = () => {
    showOrHide();
    if (lens.finding === null || lens.quiz.hides("whole-pass")) return setChildren(body);
    const { findings } = lens.overview;
    const finding = findings[lens.finding];
    card.dataset.severity = finding.severity;
    pager.hidden = findings.length < 2;
    count.textContent = `${lens.finding + 1} of ${findings.length}`;
    setChildren(body, describe(lens, finding, more));
  };
  const showAll = () => {
    show();
    setChildren(remarks, remarksOn(lens));
    const findings = lens.quiz.hides("whole-pass") ? [] : lens.overview.findings;
    lens.page.extension?.mark(
      findings.flatMap(({ location, severity, message }) =>
        location && severity !== "note"
          ? [{ location: editable(location), severity, message }]
          : [],
      ),
    );
  };
  lens.on("finding", show);
  lens.on("step", showOrHide);
  for (const change of ["overview", "quiz"] as const) lens.on(change, showAll);
  showAll();
  return h("div", {}, card, remarks);
}

function remarksOn({ overview: { error, notes, verdict } }: Lens): Child[] {
  const raised = error && `The code raised ${shorten(error.split("\n")[0])}`;
  const remark = (text: string, classes: string) =>
    h("div", { class: classes, title: text }, icon("note"), hint(prose(text)));
  return [
    !!raised && remark(raised, "al-remark al-raised"),
    notes
      .filter((note) => !verdict.headline.includes(note))
      .map((note) => remark(note, "al-remark")),
  ];
}

/** The whole message is in the cell's traceback. */
function shorten(text: string): string {
  return text.length > LONGEST_ERROR ? `${text.slice(0, LONGEST_ERROR)}…` : text;
}

function describe(lens: Lens, finding: FindingFacts, more: HTMLElement): Child[] {
  const { location, related, tensors, tensor_count, evidence, step, ranks } = finding;
  const inLoop = step !== null && (step > 0 || lens.overview.step_count > 1);
  const others = tensor_count - tensors.length;
  const row = (label: string, ...content: Child[]) => [h("dt", {}, label), h("dd", {}, content)];
  const lesser = (label: string, ...content: Child[]) =>
    h("div", { class: "al-finding-lesser" }, row(label, content));
  return [
    h(
      "div",
      { class: "al-finding-message" },
      h(
        "span",
        { class: "al-kind", title: finding.severity },
        icon(finding.severity),
        finding.kind,
      ),
      inLoop && h("span", { class: "al-tag" }, `step ${formatCount(step)}`),
      ranks.length > 0 && h("span", { class: "al-tag" }, formatRanks(ranks)),
      prose(finding.message),
      finding.inferred && h("span", { class: "al-muted" }, " (Inferred from its effects.)"),
      rankLink(lens, lens.finding ?? 0),
      related.length + tensors.length + evidence.length > 0 && [" ", more],
    ),
    h(
      "dl",
      { class: "al-facts" },
      location && row("Where", place(lens, location, true)),
      related.length > 0 &&
        lesser(
          "Also",
          related.map((other) => place(lens, other, false)),
        ),
      tensors.length > 0 &&
        lesser(
          "Affects",
          tensors.map((name) => [h("code", {}, name), " "]),
          others > 0 && `and ${formatCount(others)} more`,
        ),
      evidence.length > 0 && lesser("Evidence", prose(evidence.join(" "))),
      !!finding.fix && row("Fix", prose(finding.fix)),
    ),
  ];
}

function place(lens: Lens, where: Place, main: boolean): HTMLElement {
  const remark = [where.role, where.module && `(in ${where.module})`].filter(Boolean).join(" ");
  return h(
    "div",
    { class: "al-finding-place" },
    !!where.code && h(main ? "mark" : "code", { title: where.code }, highlight(where.code)),
    locationLink(lens, where),
    !!remark && h("span", { class: "al-muted" }, remark),
    userLine(lens, where),
  );
}
