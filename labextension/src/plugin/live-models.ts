/** Which widgets of a notebook still have a kernel behind them. */
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { IRenderMime } from "@jupyterlab/rendermime";

export const VIEW_MIME_TYPE = "application/vnd.autograd-lens.view+json";
export const WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json";

const POLL_MS = 50;

export interface WidgetModel {
  comm_live: boolean;
  once(event: string, listener: () => void): void;
}

interface WidgetManager {
  /** ipywidgets 7 lacks it. There `get_model` rejects at once, where 8's would wait. */
  has_model?(id: string): boolean;
  get_model(id: string): Promise<WidgetModel>;
  restored: { connect(slot: () => void): void };
}

export class LiveModels {
  /** Called whenever more models may have come alive, as after a page reload. */
  readonly listeners = new Set<() => void>();
  private manager?: WidgetManager;
  private searching = false;

  constructor(
    private readonly panel: NotebookPanel,
    /** What renders widgets until ipywidgets has given the notebook a manager. */
    private readonly placeholder: IRenderMime.IRendererFactory | undefined,
  ) {
    panel.sessionContext.kernelChanged.connect(() => void this.findManager());
    void panel.sessionContext.ready.then(() => this.findManager());
  }

  async get(id: string): Promise<WidgetModel | undefined> {
    if (!this.manager || this.manager.has_model?.(id) === false) return undefined;
    const model = await this.manager.get_model(id).catch(() => undefined);
    // State that was saved in the notebook makes models too, but nothing answers their requests.
    return model?.comm_live ? model : undefined;
  }

  /** ipywidgets neither announces nor offers its manager, so ask one of its renderers. */
  private async findManager(): Promise<void> {
    if (this.searching || this.manager || !this.placeholder) return;
    this.searching = true;
    const { panel } = this;
    while (!this.manager && !panel.isDisposed && panel.sessionContext.session?.kernel) {
      const { rendermime } = panel.content;
      if (rendermime.getFactory(WIDGET_MIME_TYPE) === this.placeholder) {
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        continue;
      }
      const probe = rendermime.createRenderer(WIDGET_MIME_TYPE);
      const { _manager } = probe as { _manager?: { promise: Promise<WidgetManager> } };
      this.manager = await _manager?.promise;
      probe.dispose();
      // With an ipywidgets that hides its manager, its own renderer must take our outputs.
      if (!this.manager) return rendermime.removeMimeType(VIEW_MIME_TYPE);
      const announce = () => this.listeners.forEach((listener) => listener());
      this.manager.restored.connect(announce);
      announce();
    }
    this.searching = false;
  }
}
