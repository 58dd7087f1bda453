/** Shows an output as its live widget where there is one, and else as its saved picture. */
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { type IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel, Widget } from "@lumino/widgets";

import { h } from "../shared/dom";
import { LiveModels, VIEW_MIME_TYPE, WIDGET_MIME_TYPE } from "./live-models";

/** Lower ranks win, and ipywidgets has -10. */
const RANK = -20;

export const outputsPlugin: JupyterFrontEndPlugin<void> = {
  id: "autograd-lens:outputs",
  description: "Shows saved outputs as pictures.",
  autoStart: true,
  requires: [INotebookTracker, IRenderMimeRegistry],
  activate(_app, notebooks: INotebookTracker, shared: IRenderMimeRegistry) {
    const adopt = (panel: NotebookPanel) => {
      const { rendermime } = panel.content;
      const models = new LiveModels(panel, shared.getFactory(WIDGET_MIME_TYPE));
      const createRenderer = () => new Output(rendermime, models);
      // Unsafe, like the widget that it wraps: an untrusted notebook gets sanitised HTML.
      rendermime.addFactory({ safe: false, mimeTypes: [VIEW_MIME_TYPE], createRenderer }, RANK);
    };
    notebooks.forEach(adopt);
    notebooks.widgetAdded.connect((_, panel) => adopt(panel));
  },
};

class Output extends Panel implements IRenderMime.IRenderer {
  private source?: IRenderMime.IMimeModel;
  private showing?: string;
  private readonly refresh = () => void this.choose();

  constructor(
    private readonly rendermime: IRenderMimeRegistry,
    private readonly models: LiveModels,
  ) {
    super();
    this.addClass("al-output");
    models.listeners.add(this.refresh);
  }

  renderModel(source: IRenderMime.IMimeModel): Promise<void> {
    this.source = source;
    this.showing = undefined;
    return this.choose();
  }

  override dispose(): void {
    this.models.listeners.delete(this.refresh);
    super.dispose();
  }

  private async choose(): Promise<void> {
    const { source } = this;
    // A live view stays through a restart: it still pans and zooms, and says what to do.
    if (!source || this.showing === WIDGET_MIME_TYPE) return;
    const view = source.data[WIDGET_MIME_TYPE] as { model_id?: string } | undefined;
    const model = await this.models.get(view?.model_id ?? "");
    const mimeType = model ? WIDGET_MIME_TYPE : "text/html";
    if (this.isDisposed || source !== this.source || mimeType === this.showing) return;
    this.showing = mimeType;
    model?.once("destroy", () => {
      if (source === this.source) void this.renderModel(source);
    });
    for (const child of [...this.widgets]) child.dispose();
    if (!model) {
      const { rerun_advice } = source.data[VIEW_MIME_TYPE] as { rerun_advice?: string };
      const note = `A saved picture. ${rerun_advice ?? "Run the cell again"} to explore it.`;
      this.addWidget(new Widget({ node: h("div", { class: "al-output-note" }, note) }));
    }
    const renderer = this.rendermime.createRenderer(mimeType);
    this.addWidget(renderer);
    await renderer.renderModel(source);
  }
}
