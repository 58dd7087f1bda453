import type * as PlotlyModule from "plotly.js";

import type { Page } from "./context";
import { importSource } from "./scripts";

export type Plotly = typeof PlotlyModule;

export async function loadPlotly(page: Pick<Page, "library">): Promise<Plotly> {
  return (await importSource<{ default: Plotly }>(await page.library("plotly"))).default;
}
