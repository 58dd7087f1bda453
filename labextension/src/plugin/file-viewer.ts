/** Opens a trace's JSON file from the file browser, with no kernel. */
import { ILabShell, ILayoutRestorer, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { WidgetTracker } from "@jupyterlab/apputils";
import { IDocumentManager } from "@jupyterlab/docmanager";
import { ABCWidgetFactory, type DocumentRegistry, DocumentWidget } from "@jupyterlab/docregistry";
import { Widget } from "@lumino/widgets";

import { looksLikeTrace, parseSavedView } from "../shared/saved-file";
import { lensIcon } from "./icon";

const FACTORY = "Autograd Lens";

class Viewer extends Widget {
  private shown = new AbortController();

  constructor(private readonly context: DocumentRegistry.Context) {
    super();
    this.addClass("al-tab");
    void context.ready.then(() => {
      context.fileChanged.connect(() => this.draw(), this);
      this.draw();
    });
  }

  private draw(): void {
    this.shown.abort();
    const { signal } = (this.shown = new AbortController());
    const library = async () => (await import("embedded:graphviz")).default;
    const { model, contentsModel, path } = this.context;
    void import("../shared/saved-view").then(({ showSavedView }) => {
      if (this.isDisposed || signal.aborted) return;
      const read = () => parseSavedView(model.toString(), path, contentsModel?.size ?? 0);
      showSavedView({ el: this.node, signal, library }, read);
    });
  }

  override dispose(): void {
    this.shown.abort();
    super.dispose();
  }
}

class ViewerFactory extends ABCWidgetFactory<DocumentWidget<Viewer>> {
  protected override createNewWidget(context: DocumentRegistry.Context): DocumentWidget<Viewer> {
    const widget = new DocumentWidget({ context, content: new Viewer(context) });
    widget.title.icon = lensIcon;
    widget.toolbar.hide();
    return widget;
  }
}

export const fileViewerPlugin: JupyterFrontEndPlugin<void> = {
  id: "autograd-lens:file-viewer",
  description: "Shows saved traces.",
  autoStart: true,
  requires: [IDocumentManager],
  optional: [ILayoutRestorer, ILabShell],
  activate(
    app,
    documents: IDocumentManager,
    layout: ILayoutRestorer | null,
    tabs: ILabShell | null,
  ) {
    const factory = new ViewerFactory({ name: FACTORY, fileTypes: ["json"], readOnly: true });
    app.docRegistry.addWidgetFactory(factory);
    const tracker = new WidgetTracker<DocumentWidget<Viewer>>({ namespace: "autograd-lens" });
    factory.widgetCreated.connect((_, widget) => {
      widget.context.pathChanged.connect(() => void tracker.save(widget));
      void tracker.add(widget);
    });
    void layout?.restore(tracker, {
      command: "docmanager:open",
      args: ({ context }) => ({ path: context.path, factory: FACTORY }),
      name: ({ context }) => context.path,
    });
    if (!tabs) return;
    // JupyterLab picks a viewer by suffix. To leave other JSON files alone, take over from its own
    // viewer when the text arrives and is ours, which is before that viewer has drawn anything.
    app.docRegistry.addWidgetExtension("JSON", {
      createNew(widget, { model, path }) {
        const takeOver = () => {
          model.contentChanged.disconnect(takeOver);
          if (widget.isDisposed || !looksLikeTrace(model.toString())) return;
          documents.openOrReveal(path, FACTORY, undefined, { ref: widget.id });
          widget.dispose();
        };
        model.contentChanged.connect(takeOver);
      },
    });
  },
};
