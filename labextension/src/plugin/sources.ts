/** Finds a traced line in a cell or a file. Code may have moved since, so its text decides. */
import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { Cell, ICodeCellModel } from "@jupyterlab/cells";
import type { CodeMirrorEditor } from "@jupyterlab/codemirror";
import { PageConfig, PathExt } from "@jupyterlab/coreutils";
import type { IDocumentManager } from "@jupyterlab/docmanager";
import type { IDocumentWidget } from "@jupyterlab/docregistry";
import type { FileEditor } from "@jupyterlab/fileeditor";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { LineMark, SourceLocation } from "../shared/context";
import { markLine } from "./marks";

export class Sources {
  private marks: LineMark[] = [];
  private marked = new AbortController();

  constructor(
    private readonly app: JupyterFrontEnd,
    private readonly documents: IDocumentManager,
    private readonly panel: NotebookPanel,
    private readonly signal: AbortSignal,
  ) {}

  async reveal(location: SourceLocation): Promise<boolean> {
    if (this.panel.isDisposed) return false;
    if (executionCount(location) === undefined) return this.revealInFile(location);
    const found = this.findInCells(location);
    if (!found) return false;
    const { cell, line } = found;
    const notebook = this.panel.content;
    this.app.shell.activateById(this.panel.id);
    notebook.activeCellIndex = notebook.widgets.indexOf(cell);
    notebook.deselectAll();
    cell.inputHidden = false;
    await notebook.scrollToCell(cell, "start");
    await cell.ready;
    notebook.mode = "edit";
    selectLine(cell.editor as CodeMirrorEditor, line);
    return true;
  }

  mark(marks: LineMark[]): void {
    this.marked.abort();
    this.marked = new AbortController();
    this.marks = marks;
    const { signal } = this.marked;
    for (const mark of marks) {
      const path = this.serverPath(mark.location);
      const file = path && (this.documents.findWidget(path, "Editor") as OpenFile | undefined);
      if (file) this.markIn(file.content.editor as CodeMirrorEditor, mark);
      const cell = this.findInCells(mark.location)?.cell;
      void cell?.ready.then(() => {
        if (!signal.aborted) this.markIn(cell.editor as CodeMirrorEditor | null, mark);
      });
    }
  }

  private markIn(editor: CodeMirrorEditor | null, mark: LineMark): void {
    const line = editor && findLine(editor.model.sharedModel.getSource(), mark.location);
    if (!editor || line == null) return;
    markLine(editor, line, mark, AbortSignal.any([this.signal, this.marked.signal]));
  }

  private findInCells(location: SourceLocation): { cell: Cell; line: number } | undefined {
    const count = executionCount(location);
    if (count === undefined) return undefined;
    const matches = this.panel.content.widgets.flatMap((cell) => {
      if (cell.model.type !== "code") return [];
      const line = findLine(cell.model.sharedModel.getSource(), location);
      return line === undefined ? [] : [{ cell, line, model: cell.model as ICodeCellModel }];
    });
    // A cell has no number while it runs, and a new one after it ran again.
    return (
      matches.find(({ model }) => model.executionCount === count) ??
      matches.find(({ model }) => model.executionState === "running") ??
      (matches.length === 1 ? matches[0] : undefined)
    );
  }

  private async revealInFile(location: SourceLocation): Promise<boolean> {
    const path = this.serverPath(location);
    if (!path) return false;
    const exists = await this.documents.services.contents.get(path, { content: false }).then(
      () => true,
      () => false,
    );
    if (!exists) return false;
    const file = this.documents.openOrReveal(path, "Editor") as OpenFile | undefined;
    // Notebook 7 opens it in another browser tab.
    if (!file) return true;
    await file.revealed;
    const line = findLine(file.context.model.toString(), location);
    if (line === undefined) return false;
    this.mark(this.marks);
    selectLine(file.content.editor as CodeMirrorEditor, line);
    return true;
  }

  /** The server's path for a file of the kernel's, if it lies in the folder that is served. */
  private serverPath(location: SourceLocation): string | undefined {
    const file = location.file.replaceAll("\\", "/");
    if (executionCount(location) !== undefined || file.startsWith("<")) return undefined;
    if (!/^(\w:)?\//.test(file))
      return PathExt.join(PathExt.dirname(this.panel.context.path), file);
    const home = /^(\w:)?\/(root|(home|Users)\/[^/]+)/.exec(file)?.[0] ?? "~";
    const served = PageConfig.getOption("serverRoot").replaceAll("\\", "/").replace(/^~/, home);
    const root = served.replace(/\/?$/, "/");
    return served && file.startsWith(root) ? file.slice(root.length) : undefined;
  }
}

type OpenFile = IDocumentWidget<FileEditor>;

function executionCount({ label }: SourceLocation): number | undefined {
  const digits = /^In ?\[(\d+)\]$/.exec(label)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** The index of the line with the location's text that is nearest to where it was. */
function findLine(source: string, { code, line }: SourceLocation): number | undefined {
  const text = code.replace(/…$/, "");
  if (!text) return undefined;
  const holds = (candidate: string) =>
    text === code && !candidate.includes("%autograd_lens")
      ? candidate.trim() === text
      : candidate.includes(text);
  const distance = (index: number) => Math.abs(index + 1 - line);
  return source
    .split("\n")
    .flatMap((candidate, index) => (holds(candidate) ? [index] : []))
    .sort((a, b) => distance(a) - distance(b))
    .at(0);
}

function selectLine(editor: CodeMirrorEditor, line: number): void {
  const position = { line, column: Math.max(editor.getLine(line)?.search(/\S/) ?? 0, 0) };
  editor.focus();
  // A cursor, not a selection: the next key must not replace the line.
  editor.setCursorPosition(position);
  editor.revealPosition(position);
}
