/** Gives each view its `Extension`: tabs, jumps to the source, and marks in the editor. */
import {
  ILabShell,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { MainAreaWidget } from "@jupyterlab/apputils";
import { IDocumentManager } from "@jupyterlab/docmanager";
import { IEditorTracker } from "@jupyterlab/fileeditor";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { Widget } from "@lumino/widgets";

import { bridge, type BridgedView } from "../shared/bridge";
import { Cells } from "./cells";
import { Files } from "./files";
import { lensIcon } from "./icon";
import { Sources } from "./sources";

export const viewsPlugin: JupyterFrontEndPlugin<void> = {
  id: "autograd-lens:views",
  description: "Opens a lens in a tab, and links it to the code.",
  autoStart: true,
  requires: [INotebookTracker, IDocumentManager],
  optional: [ILabShell, IEditorTracker],
  activate(
    app,
    notebooks: INotebookTracker,
    documents: IDocumentManager,
    tabs: ILabShell | null,
    editors: IEditorTracker | null,
  ) {
    const cells = new WeakMap<NotebookPanel, Cells>();
    const adopt = (panel: NotebookPanel) => void cells.set(panel, new Cells(app, panel));
    notebooks.forEach(adopt);
    notebooks.widgetAdded.connect((_, panel) => adopt(panel));
    bridge.autogradLensExtensionV1 = (view) => {
      // An output that is scrolled out of sight is not in the page, but its kernel tells too.
      const panel =
        notebooks.find(({ node }) => node.contains(view.el)) ??
        notebooks.find(({ sessionContext }) => sessionContext.session?.kernel?.id === view.kernel);
      if (!panel) return undefined;
      const files = new Files(documents, editors, panel, view);
      const sources = new Sources(cells.get(panel)!, files, view.signal);
      const detach = (where: "tab" | "side", title: string) =>
        openTab(app, panel, view, where, title);
      return {
        reveal: (location) => sources.reveal(location),
        mark: (marks) => sources.mark(marks),
        light: (location) => sources.light(location),
        follow: (locations, hovered) => sources.follow(locations, hovered),
        detach: tabs && !view.detached ? detach : undefined,
      };
    };
  },
};

function openTab(
  app: JupyterFrontEnd,
  panel: NotebookPanel,
  view: BridgedView,
  where: "tab" | "side",
  title: string,
): void {
  const content = new Widget();
  content.addClass("al-tab");
  const tab = new MainAreaWidget({ content });
  Object.assign(tab.title, { label: title, caption: `${title} of ${panel.context.path}` });
  tab.title.icon = lensIcon;
  tab.toolbar.hide();
  const closed = new AbortController();
  tab.disposed.connect(() => closed.abort());
  // When the cell runs again its trace is freed, and the tab would have nothing to ask.
  view.signal.addEventListener("abort", () => tab.dispose(), { signal: closed.signal });
  app.shell.add(tab, "main", {
    mode: where === "side" ? "split-right" : "tab-after",
    ref: panel.id,
  });
  app.shell.activateById(tab.id);
  view.renderInto(content.node, closed.signal);
}
