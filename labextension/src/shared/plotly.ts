import type * as PlotlyModule from "plotly.js";

import type { Page } from "./context";
import { addStyles, styleRootOf } from "./dom";
import { importSource } from "./scripts";

export type Plotly = typeof PlotlyModule;

export async function loadPlotly(page: Pick<Page, "library" | "el">): Promise<Plotly> {
  const plotly = (await importSource<{ default: Plotly }>(await page.library("plotly"))).default;
  if (page.el.getRootNode() instanceof ShadowRoot) {
    // Plotly adds its own rules to the page alone.
    const own = document.getElementById("plotly.js-style-global") as HTMLStyleElement | null;
    addStyles([...(own?.sheet?.cssRules ?? [])].map(({ cssText }) => cssText).join("\n"));
    styleRootOf(page.el);
  }
  return plotly;
}
