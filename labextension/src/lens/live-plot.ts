/** The Training plot on its own, growing while a watched cell runs. */
import type { ViewContext } from "../shared/context";
import { h, setChildren } from "../shared/dom";
import { setUpRoot } from "../shared/theme";
import chartStyles from "./chart.css";
import { icon } from "./parts";
import shellStyles from "./shell.css";
import { TrainingPlot } from "./training-plot";
import type { TrainingView } from "./types";

export function renderLivePlot(context: ViewContext): void {
  setUpRoot(context, shellStyles, chartStyles);
  const status = h("div", { class: "al-headline", role: "status" });
  const plot = new TrainingPlot({ curveHeight: 76 }, context.signal);
  const show = () => {
    // Nothing is green here: no check has run yet.
    const severity = context.get<boolean>("_faulty") ? "error" : "note";
    const mark = h("span", { "data-severity": severity }, icon(severity));
    setChildren(status, mark, context.get<string>("_status"));
    plot.show(context.get<TrainingView>("_training"));
  };
  const attributes = { class: "al-lens al-live", role: "group", "aria-label": "Watched run" };
  context.el.classList.add("al-lens-root");
  setChildren(context.el, h("div", attributes, h("div", { class: "al-toolbar" }, status), plot.el));
  for (const trait of ["_status", "_training"]) context.onChange(trait, show);
  show();
}
