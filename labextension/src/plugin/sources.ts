/** Links one view to the code: jumps, the findings' marks, and the hovered node's expression. */
import { Notification } from "@jupyterlab/apputils";
import type { CodeMirrorEditor } from "@jupyterlab/codemirror";

import type { LineMark, SourceLocation } from "../shared/context";
import { type Cells, executionCount } from "./cells";
import { followPointer, lightRange } from "./expressions";
import type { Files } from "./files";
import { findExpression, findLine } from "./lines";
import { markLine } from "./marks";

type Job = "mark" | "light" | "follow";

export class Sources {
  private readonly jobs = new Map<Job, { stop: AbortController; repeat(): void }>();

  constructor(
    private readonly cells: Cells,
    private readonly files: Files,
    private readonly signal: AbortSignal,
  ) {
    files.onOpened(() => [...this.jobs.values()].forEach((job) => job.repeat()));
  }

  /** False only if the line is gone. Any other reason why it cannot be shown is told here. */
  async reveal(location: SourceLocation): Promise<boolean> {
    if (executionCount(location) !== undefined) {
      const cell = this.cells.find(location);
      if (!cell || findLine(cell.model.sharedModel.getSource(), location) === undefined)
        return false;
      return putCursor(await this.cells.open(cell), location);
    }
    const path = await this.files.servedPath(location.file);
    if (path === undefined) {
      const message = `Jupyter's folder does not hold ${location.file}, so it cannot open it.`;
      Notification.info(message, { autoClose: 10_000 });
      return true;
    }
    const editor = await this.files.open(path);
    return typeof editor === "string" ? editor === "elsewhere" : putCursor(editor, location);
  }

  mark(marks: LineMark[]): void {
    this.start("mark", (until) => {
      for (const mark of marks) {
        this.withEditor(mark.location, until, (editor) => {
          const line = lineIn(editor, mark.location);
          if (line !== undefined) markLine(editor, line, mark, until);
        });
      }
    });
  }

  light(location: SourceLocation | null): void {
    this.start("light", (until) => {
      if (!location) return;
      this.withEditor(location, until, (editor) => {
        const range = expressionIn(editor, location);
        if (range) lightRange(editor.editor, range, until);
      });
    });
  }

  follow(locations: SourceLocation[], hovered: (index: number | null) => void): void {
    this.start("follow", (until) => {
      for (const file of new Set(locations.map((location) => location.file))) {
        const first = locations.find((location) => location.file === file)!;
        this.withEditor(first, until, (editor) => {
          const ranges = () =>
            locations.map((each) => (each.file === file ? expressionIn(editor, each) : undefined));
          followPointer(editor.editor, ranges, hovered, until);
        });
      }
    });
  }

  /** Ends the job's last run. The new one is repeated when a file is opened. */
  private start(name: Job, run: (until: AbortSignal) => void): void {
    this.jobs.get(name)?.stop.abort();
    const stop = new AbortController();
    this.jobs.set(name, { stop, repeat: () => this.start(name, run) });
    run(AbortSignal.any([this.signal, stop.signal]));
  }

  private withEditor(
    location: SourceLocation,
    until: AbortSignal,
    use: (editor: CodeMirrorEditor) => void,
  ): void {
    const cell = this.cells.find(location);
    const found =
      executionCount(location) === undefined
        ? this.files.editorOf(location.file)
        : cell?.ready.then(() => cell.editor as CodeMirrorEditor | null);
    void found?.then((editor) => editor && !until.aborted && use(editor));
  }
}

function lineIn(editor: CodeMirrorEditor, location: SourceLocation): number | undefined {
  return findLine(editor.model.sharedModel.getSource(), location);
}

function expressionIn(editor: CodeMirrorEditor, location: SourceLocation) {
  const line = lineIn(editor, location);
  return line === undefined ? undefined : findExpression(editor.editor.state.doc, line, location);
}

function putCursor(editor: CodeMirrorEditor, location: SourceLocation): boolean {
  const line = lineIn(editor, location);
  if (line === undefined) return false;
  const position = { line, column: Math.max(editor.getLine(line)?.search(/\S/) ?? 0, 0) };
  editor.focus();
  // A cursor, not a selection: the next key must not replace the line.
  editor.setCursorPosition(position);
  editor.revealPosition(position);
  return true;
}
