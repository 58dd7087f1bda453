/** "Trace with Autograd Lens": runs the active cell under the lens, and leaves its text alone. */
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { Dialog, ICommandPalette, showDialog } from "@jupyterlab/apputils";
import type { Cell } from "@jupyterlab/cells";
import { INotebookTracker, NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { Widget } from "@lumino/widgets";

import { type Child, h } from "../shared/dom";
import { lensIcon } from "./icon";

const COMMAND = "autograd-lens:trace";
const LABEL = "Trace with Autograd Lens";

/** Asks the kernel to trace its next cell. If it cannot, that cell fails before it runs. */
const TRACE_NEXT_CELL = `
import sys
from IPython import get_ipython
from IPython.core.error import InputRejected

class Refusal:
    def visit(self, tree):
        raise InputRejected("The cell was not run, since Autograd Lens could not load.")

def forget(result):
    shell.ast_transformers.remove(refusal)
    shell.events.callbacks["post_run_cell"] = others

try:
    from autograd_lens.jupyter.magics import trace_next_cell
    trace_next_cell()
except Exception as error:
    shell, refusal = get_ipython(), Refusal()
    others = shell.events.callbacks["post_run_cell"]
    shell.ast_transformers.append(refusal)
    shell.events.callbacks["post_run_cell"] = [*others, forget]
    missing = isinstance(error, ModuleNotFoundError) and error.name == "autograd_lens"
    state = "is not installed" if missing else f"fails to load ({error!r})"
    raise ImportError(
        f"autograd_lens {state} in this notebook's kernel, which runs {sys.executable}."
    )
`;

/** The cells that this command has queued or is running. */
const pending = new WeakSet<Cell>();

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

/** Nothing here waits for the kernel before the cell is sent, so it queues as Run does. */
async function traceActiveCell({ content, sessionContext }: NotebookPanel): Promise<void> {
  const cell = content.activeCell;
  if (cell?.model.type !== "code" || !cell.model.sharedModel.getSource().trim()) return;
  if (pending.has(cell)) return;
  pending.add(cell);
  try {
    await sessionContext.ready;
    const kernel = sessionContext.session?.kernel;
    if (!kernel) return explain("This notebook has no kernel. Choose a Python kernel first.");
    const language = sessionContext.specsManager.specs?.kernelspecs[kernel.name]?.language;
    if (language && !/^python/i.test(language))
      return explain(`The lens needs Python, but the kernel runs ${language}.`);
    // Its own namespace, so that the user's gains no name.
    const code = `exec(${JSON.stringify(TRACE_NEXT_CELL)}, {})`;
    kernel.requestExecute({ code, silent: true, stop_on_error: false }).done.then(
      ({ content: reply }) => reply.status === "error" && explainFailure(reply),
      () => undefined,
    );
    await NotebookActions.runCells(content, [cell], sessionContext);
  } finally {
    pending.delete(cell);
  }
}

function explainFailure({ ename, evalue }: { ename: string; evalue: string }): void {
  if (ename !== "ImportError") return;
  void explain(
    h("p", {}, evalue),
    h("p", {}, "To install it there, run this in a cell, with the path of its clone or wheel:"),
    h("pre", {}, "%pip install /path/to/autograd_lens"),
  );
}

async function explain(...message: Child[]): Promise<void> {
  const body = new Widget({ node: h("div", { class: "jp-RenderedHTMLCommon" }, message) });
  await showDialog({ title: "The cell was not traced", body, buttons: [Dialog.okButton()] });
}
