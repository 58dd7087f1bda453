/** The headline, which says what was established, and the checks that it opens into. */
import { type Child, h, setChildren } from "../shared/dom";
import { counted } from "./format";
import type { Lens } from "./lens";
import { button, fillWhenReady, hint, icon, type IconName, prose } from "./parts";
import type { Overview, VerdictCheck } from "./types";

/** Nothing but `passed` is green. */
const MARKS: Record<VerdictCheck["status"], [IconName, string]> = {
  passed: ["ok", "ok"],
  failed: ["error", "error"],
  inconclusive: ["unknown", "note"],
  skipped: ["minus", "none"],
};

function mark(status: VerdictCheck["status"], findings: Overview["findings"]): HTMLElement {
  const worst = (severity: string) => findings.some((each) => each.severity === severity);
  const mild = status === "failed" && worst("warning") && !worst("error");
  const [name, severity] = mild ? (["warning", "warning"] as const) : MARKS[status];
  const attributes = { "data-severity": severity, role: "img", "aria-label": status };
  return h("span", { ...attributes, title: status }, icon(name));
}

export function verdictParts(lens: Lens): { headline: HTMLElement; checks: HTMLElement } {
  const headline = h("div", { class: "al-verdict", "aria-live": "polite" });
  const list = h("dl", { class: "al-facts" });
  const failure = h("div");
  const checks = h("section", { class: "al-checks", "aria-label": "Checks" }, list, failure);
  let open = false;

  const link = { class: "al-link" };
  const toggleChecks = () => {
    open = !open;
    showChecks();
  };
  const opener = button("", toggleChecks, link);
  const showChecks = () => {
    checks.hidden = !open || lens.quiz.hides("whole-pass");
    opener.setAttribute("aria-expanded", String(open));
  };
  const toggleFindings = () => {
    if (lens.finding === null) return lens.showFinding(0);
    lens.finding = null;
    lens.emit("finding");
  };
  const more = button("", toggleFindings, link);
  const labelFindings = () => {
    // The stepper takes the findings' place.
    more.hidden = !lens.overview.findings.length || lens.step !== null;
    more.textContent = `${lens.finding === null ? "Show" : "Hide"} findings`;
  };
  const runVerify = async () => {
    if (verify.hasAttribute("aria-busy")) return;
    verify.setAttribute("aria-busy", "true");
    verify.textContent = "Verifying…";
    await fillWhenReady(failure, async () => {
      await lens.request("lens.verify", {});
      await lens.revise();
      return null;
    });
    verify.removeAttribute("aria-busy");
    verify.textContent = "Verify";
    // A new finding speaks for itself. Any other outcome is told in the checks.
    open = failure.hasChildNodes() || lens.overview.verdict.status !== "failed";
    showChecks();
    if (!verify.isConnected) opener.focus({ preventScroll: true });
  };
  const verify = button("Verify", runVerify, {
    title: "Check each custom backward against finite differences. This runs its code again.",
  });

  const show = () => {
    const { verdict, findings } = lens.overview;
    showChecks();
    labelFindings();
    if (lens.quiz.hides("whole-pass")) {
      setChildren(list);
      return setChildren(headline, quizHeadline(lens));
    }
    opener.textContent = counted(verdict.checks.length, "check");
    const actions = [
      verdict.checks.length > 0 && opener,
      more,
      verdict.can_verify && lens.opening.live && verify,
    ];
    const [, first, rest] = /^(.*?[.:](?= |$))?(.*)$/s.exec(verdict.headline) ?? [];
    // A code span may hold the first full stop, and must stay whole.
    const split = first && !first.includes("`");
    const words = split ? [h("b", {}, first), prose(rest)] : prose(verdict.headline);
    setChildren(headline, row(mark(verdict.status, findings), words, actions));
    setChildren(
      list,
      verdict.checks.map(({ name, status, detail }) => [
        h("dt", {}, mark(status, findings), name),
        h("dd", { "data-status": status }, prose(detail)),
      ]),
      !verdict.checks.length && hint("This trace holds no checks."),
    );
  };
  for (const change of ["overview", "quiz", "answer"] as const) lens.on(change, show);
  for (const change of ["finding", "step"] as const) lens.on(change, labelFindings);
  show();
  return { headline, checks };
}

function quizHeadline({ quiz }: Lens): Child {
  const tally = (["right", "revealed"] as const).flatMap((outcome) =>
    quiz.count(outcome) ? `${quiz.count(outcome)} ${outcome}` : [],
  );
  const end = button("End the quiz", () => quiz.switch(false), { class: "al-link" });
  const words = [h("b", {}, "Quiz:"), ` ${tally.join(", ") || "guess what each node sends"}.`];
  return row(h("span", { "data-severity": "note" }, icon("unknown")), words, end);
}

/** The buttons wrap apart from the words, so they can share the tools' line. */
function row(sign: Child, words: Child, buttons: Child): Child {
  return [
    h("div", { class: "al-headline" }, sign, h("span", {}, words)),
    h("div", { class: "al-verdict-buttons" }, buttons),
  ];
}
