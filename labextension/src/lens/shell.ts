/** Puts the lens together: toolbar, findings, stepper, graph or table, and inspector. */
import { kernelStatus } from "../shared/controls";
import { type Child, h, setChildren } from "../shared/dom";
import { setUpRoot } from "../shared/theme";
import bandStyles from "./bands.css";
import { Canvas } from "./canvas";
import { seriesChart } from "./chart";
import { findingsBand } from "./findings";
import graphStyles from "./graph.css";
import { Inspector } from "./inspector";
import inspectorStyles from "./inspector.css";
import type { Lens } from "./lens";
import { exportMenu, viewMenu } from "./menus";
import { parameterTable } from "./parameters";
import { button, fillWhenReady, hint, icon, iconButton, prose, section, tabList } from "./parts";
import { searchBox } from "./search";
import shellStyles from "./shell.css";
import { pressStepKey, stepBar, stepSwitch } from "./step-bar";
import type { InspectorTab } from "./tabs";
import tensorStyles from "./tensors.css";

export function mountLens(lens: Lens, extraTabs: InspectorTab[] = []): void {
  const tabStyles = extraTabs.map((tab) => tab.styles ?? "");
  setUpRoot(
    lens.page,
    shellStyles,
    bandStyles,
    graphStyles,
    inspectorStyles,
    tensorStyles,
    ...tabStyles,
  );
  const below = h("div");
  const canvas: Canvas = new Canvas(lens, () => inspector.focus());
  const inspector = new Inspector(
    lens,
    { openGraph: secondGraph(lens, below), answered: () => canvas.repaint() },
    extraTabs,
  );
  const sheet = h("div", { class: "al-sheet", hidden: true });
  const panes = paneTabs(lens, canvas.el, sheet);
  const search = searchBox(lens, () => {
    panes?.querySelector("button")?.click();
    canvas.focus();
  });
  const toolbar = h(
    "div",
    { class: "al-toolbar" },
    verdict(lens),
    lens.kernel && kernelStatus(lens.kernel),
    h(
      "div",
      { class: "al-toolbar-tools" },
      panes,
      search,
      lens.opening.live && lens.opening.overview.has_gradients && stepSwitch(lens),
      viewMenu(lens),
      lens.kernel && exportMenu(lens),
    ),
  );

  const onkeydown = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const target = event.target as HTMLElement;
    if (event.key === "Escape") {
      // From the graph, or with none on show, the view's root takes it on to the notebook.
      if (canvas.el.hidden || target.closest(".al-canvas")) return;
      canvas.focus();
    } else if (target.closest("input:not([type=checkbox]), select, textarea")) return;
    else if (event.key === "/") search.querySelector("input")?.focus();
    else if (event.key === "c") inspector.call();
    else if (!pressStepKey(lens, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
  };
  const main = h("div", { class: "al-main" }, canvas.el, sheet);
  const body = h("div", { class: "al-body" }, main, inspector.el);
  // The browser would scroll only to the focused box, and leave the inspector out of sight.
  canvas.el.addEventListener("focusin", ({ target, relatedTarget }) => {
    const entering = relatedTarget instanceof Node && !body.contains(relatedTarget);
    if (entering && (target as Element).matches(":focus-visible")) {
      body.scrollIntoView({ block: "nearest" });
    }
  });
  const frame = h(
    "div",
    { class: "al-lens", role: "group", "aria-label": "Autograd Lens", onkeydown },
    toolbar,
    findingsBand(lens),
    stepBar(lens),
    body,
  );
  lens.page.el.classList.add("al-lens-root");
  setChildren(lens.page.el, frame, below);
  void lens.start();
}

function verdict(lens: Lens): HTMLElement {
  const { verdict, findings, error, has_gradients } = lens.opening.overview;
  const has = (severity: string) => findings.some((finding) => finding.severity === severity);
  const calm = error || !has_gradients ? "note" : "ok";
  const severity = has("error") ? "error" : has("warning") ? "warning" : calm;
  const toggle = () => {
    if (lens.finding === null) return lens.showFinding(0);
    lens.finding = null;
    lens.emit("finding");
  };
  const more = button("", toggle, { class: "al-link" });
  const label = () => {
    // The stepper takes the findings' place.
    more.hidden = !findings.length || lens.step !== null;
    more.textContent = lens.finding === null ? "Show" : "Hide";
    more.setAttribute("aria-label", `${more.textContent} findings`);
  };
  lens.on("finding", label);
  lens.on("step", label);
  label();
  const mark = h("span", { "data-severity": severity }, icon(severity));
  return h("div", { class: "al-verdict" }, mark, h("span", {}, prose(verdict), " ", more));
}

/** Switches the main area between the graph, the table of parameters and the training steps. */
function paneTabs(lens: Lens, graph: HTMLElement, sheet: HTMLElement): HTMLElement | null {
  const { parameter_count, step_count } = lens.opening.overview;
  const sheets: Record<string, () => Promise<Child>> = {
    parameters: async () => parameterTable(lens, await lens.request("lens.parameters", {})),
    steps: async () => {
      const all = await lens.request("lens.steps", {});
      const height = Math.min(Math.max(sheet.clientHeight / all.length - 72, 180), 440);
      const size = { width: Math.max(sheet.clientWidth - 32, 300), height, unit: "step" };
      return all.map((series) => section(series.title, seriesChart(series, size)));
    },
  };
  const tabs = [
    { id: "graph", label: "Graph" },
    ...(parameter_count ? [{ id: "parameters", label: "Parameters" }] : []),
    ...(step_count > 1 ? [{ id: "steps", label: "Training" }] : []),
  ];
  let current = "graph";
  const choose = (id: string) => {
    current = id;
    graph.hidden = id !== "graph";
    sheet.hidden = id === "graph";
    sheet.dataset.pane = id;
    setChildren(sheet);
    const concealed = () => Promise.resolve(hint("The quiz hides the gradients."));
    if (id !== "graph") void fillWhenReady(sheet, lens.quiz ? concealed : sheets[id]);
  };
  const list = tabs.length > 1 ? tabList("View", tabs, current, choose) : null;
  lens.on("quiz", () => choose(current));
  // The plot has the whole body, so it makes way when there is a node to look at.
  for (const change of ["selection", "step"] as const) {
    lens.on(change, () => current === "steps" && list?.querySelector("button")?.click());
  }
  return list;
}

function secondGraph(lens: Lens, holder: HTMLElement) {
  let shown = new AbortController();
  const close = () => {
    shown.abort();
    setChildren(holder);
  };
  lens.page.signal.addEventListener("abort", close);
  return (reference: string, title: string) => {
    close();
    shown = new AbortController();
    const body = h("div");
    const heading = [h("b", {}, title), iconButton("close", "Close this graph", close)];
    const attributes = { class: "al-second", "aria-label": title };
    setChildren(holder, h("section", attributes, h("header", {}, heading), body));
    lens.kernel?.embed(reference, body, shown.signal).then(
      () => holder.scrollIntoView({ block: "nearest", behavior: "smooth" }),
      (error: Error) => lens.emit("notice", error),
    );
  };
}
