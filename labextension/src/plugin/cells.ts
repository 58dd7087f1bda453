/** Finds a traced line among a notebook's cells. */
import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { Cell, ICodeCellModel } from "@jupyterlab/cells";
import type { CodeMirrorEditor } from "@jupyterlab/codemirror";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";

import type { SourceLocation } from "../shared/context";
import { findLine } from "./lines";

/** The 3 of a location in `In [3]`. A location in a file has none. */
export function executionCount({ label }: SourceLocation): number | undefined {
  const digits = /^In ?\[(\d+)\]$/.exec(label)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

export class Cells {
  /** The cell that each execution came from. A cell itself shows only its last number. */
  private readonly idsByCount = new Map<number, string>();
  private readonly idsByRequest = new Map<string, string>();

  constructor(
    private readonly app: JupyterFrontEnd,
    private readonly panel: NotebookPanel,
  ) {
    const note = (_: unknown, message: Kernel.IAnyMessageArgs) => this.note(message);
    const listen = () => panel.sessionContext.session?.kernel?.anyMessage.connect(note);
    panel.sessionContext.kernelChanged.connect(listen);
    listen();
  }

  private note({ msg }: Kernel.IAnyMessageArgs): void {
    const { header, metadata, content } = msg;
    if (header.msg_type === "execute_request" && typeof metadata.cellId === "string") {
      this.idsByRequest.set(header.msg_id, metadata.cellId);
    } else if (header.msg_type === "execute_input") {
      const request = (msg.parent_header as { msg_id: string }).msg_id;
      const count = (content as { execution_count: number }).execution_count;
      const id = this.idsByRequest.get(request);
      this.idsByRequest.delete(request);
      if (id) this.idsByCount.set(count, id);
      else this.idsByCount.delete(count);
    }
  }

  /** The cell that ran the line. Where that is unknown or deleted, the likeliest that has it. */
  find(location: SourceLocation): Cell | undefined {
    const count = executionCount(location);
    if (count === undefined || this.panel.isDisposed) return undefined;
    const cells = this.panel.content.widgets.filter(({ model }) => model.type === "code");
    const ran = cells.find(({ model }) => model.id === this.idsByCount.get(count));
    if (ran) return ran;
    const line = ({ model }: Cell) => findLine(model.sharedModel.getSource(), location);
    const matches = cells.filter((cell) => line(cell) !== undefined);
    return (
      matches.find(({ model }) => (model as ICodeCellModel).executionCount === count) ??
      matches.find((cell) => line(cell) === location.line - 1) ??
      matches.at(0)
    );
  }

  async open(cell: Cell): Promise<CodeMirrorEditor> {
    const notebook = this.panel.content;
    this.app.shell.activateById(this.panel.id);
    notebook.activeCellIndex = notebook.widgets.indexOf(cell);
    notebook.deselectAll();
    cell.inputHidden = false;
    await notebook.scrollToCell(cell, "start");
    await cell.ready;
    notebook.mode = "edit";
    return cell.editor as CodeMirrorEditor;
  }
}
