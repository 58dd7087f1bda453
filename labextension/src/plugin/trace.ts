/** "Trace with Autograd Lens": runs the active cell under the lens, and leaves its text alone. */
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { Dialog, ICommandPalette, showDialog } from "@jupyterlab/apputils";
import { INotebookTracker, NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";
import { Widget } from "@lumino/widgets";

import { type Child, h } from "../shared/dom";
import { lensIcon } from "./icon";

const COMMAND = "autograd-lens:trace";
const LABEL = "Trace with Autograd Lens";

// Expressions, so that the user's namespace gains no name.
const MAGICS = '__import__("importlib").import_module("autograd_lens.jupyter.magics")';

export const tracePlugin: JupyterFrontEndPlugin<void> = {
  id: "autograd-lens:trace",
  description: "Traces a cell from its toolbar, the palette or a shortcut.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate(app, notebooks: INotebookTracker, palette: ICommandPalette | null) {
    const onCodeCell = () => notebooks.currentWidget?.content.activeCell?.model.type === "code";
    app.commands.addCommand(COMMAND, {
      label: LABEL,
      caption: LABEL,
      icon: (args) => (args.toolbar ? lensIcon : undefined),
      describedBy: { args: { type: "object", properties: { toolbar: { type: "boolean" } } } },
      isVisible: (args) => !args.toolbar || onCodeCell(),
      isEnabled: onCodeCell,
      execute: () => notebooks.currentWidget && traceActiveCell(notebooks.currentWidget),
    });
    notebooks.activeCellChanged.connect(() => app.commands.notifyCommandChanged(COMMAND));
    palette?.addItem({ command: COMMAND, category: "Autograd Lens" });
  },
};

async function traceActiveCell({ content, sessionContext }: NotebookPanel): Promise<void> {
  const cell = content.activeCell;
  if (cell?.model.type !== "code" || !cell.model.sharedModel.getSource().trim()) return;
  await sessionContext.ready;
  const kernel = sessionContext.session?.kernel;
  if (!kernel) return explain("This notebook has no kernel. Choose a Python kernel first.");
  const language = (await kernel.info).language_info.name;
  if (language !== "python")
    return explain(`The lens needs Python, but the kernel runs ${language}.`);
  if (!(await canImport(kernel)) || cell.isDisposed) return;
  // Not awaited: nothing that the user runs meanwhile may get between this and the cell.
  kernel.requestExecute({ code: `${MAGICS}.trace_next_cell()`, silent: true });
  await NotebookActions.runCells(content, [cell], sessionContext);
}

async function canImport(kernel: Kernel.IKernelConnection): Promise<boolean> {
  const user_expressions = { magics: MAGICS, python: '__import__("sys").executable' };
  const reply = await kernel.requestExecute({ code: "", silent: true, user_expressions }).done;
  // An error in an earlier cell cancels what is queued behind it.
  if (reply.content.status !== "ok") return false;
  const { magics, python } = reply.content.user_expressions as unknown as {
    magics: { status: string; ename: string; evalue: string };
    python: { data: Record<string, string> };
  };
  if (magics.status === "ok") return true;
  const missing = magics.evalue === "No module named 'autograd_lens'";
  void explain(
    h(
      "p",
      {},
      missing
        ? "autograd_lens is not installed in this notebook's kernel, "
        : `autograd_lens fails to load (${magics.ename}: ${magics.evalue}) in this kernel, `,
      `which runs ${python.data["text/plain"]}.`,
    ),
    h("p", {}, "To install it there, run this in a cell, with the path of its clone or wheel:"),
    h("pre", {}, "%pip install /path/to/autograd_lens"),
  );
  return false;
}

async function explain(...message: Child[]): Promise<void> {
  const body = new Widget({ node: h("div", { class: "jp-RenderedHTMLCommon" }, message) });
  await showDialog({ title: "The cell was not traced", body, buttons: [Dialog.okButton()] });
}
