/** Finds a traced file among those that Jupyter serves. */
import type { CodeMirrorEditor } from "@jupyterlab/codemirror";
import { PageConfig, PathExt } from "@jupyterlab/coreutils";
import type { IDocumentManager } from "@jupyterlab/docmanager";
import type { IDocumentWidget } from "@jupyterlab/docregistry";
import type { FileEditor, IEditorTracker } from "@jupyterlab/fileeditor";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { BridgedView } from "../shared/bridge";

type OpenFile = IDocumentWidget<FileEditor>;

const withSlashes = (path: string) => path.replaceAll("\\", "/");

function pathWithin(folder: string, file: string): string | undefined {
  const start = withSlashes(folder).replace(/\/?$/, "/");
  return withSlashes(file).startsWith(start) ? withSlashes(file).slice(start.length) : undefined;
}

export class Files {
  private readonly paths = new Map<string, Promise<string | undefined>>();

  constructor(
    private readonly documents: IDocumentManager,
    private readonly editors: IEditorTracker | null,
    private readonly panel: NotebookPanel,
    private readonly view: BridgedView,
  ) {}

  /** Calls the listener whenever another file's text is ready in an editor. */
  onOpened(listener: () => void): void {
    const added = (_: unknown, file: OpenFile) => void file.revealed.then(listener);
    this.editors?.widgetAdded.connect(added);
    this.view.signal.addEventListener("abort", () => this.editors?.widgetAdded.disconnect(added));
  }

  /** The editor of a file of the kernel's, if it is open. */
  async editorOf(file: string): Promise<CodeMirrorEditor | undefined> {
    const name = PathExt.basename(withSlashes(file));
    if (!this.editors?.find(({ context }) => PathExt.basename(context.path) === name)) return;
    const path = await this.servedPath(file);
    const open = path && (this.documents.findWidget(path, "Editor") as OpenFile | undefined);
    return open ? (open.content.editor as CodeMirrorEditor) : undefined;
  }

  /** Notebook 7 opens a file in another browser tab, so this page gets no editor. */
  async open(path: string): Promise<CodeMirrorEditor | "missing" | "elsewhere"> {
    const { contents } = this.documents.services;
    if (!(await contents.get(path, { content: false }).catch(() => false))) return "missing";
    const file = this.documents.openOrReveal(path, "Editor") as OpenFile | undefined;
    await file?.revealed;
    return file ? (file.content.editor as CodeMirrorEditor) : "elsewhere";
  }

  /** The server's path for a file of the kernel's, if it lies in the folder that is served. */
  servedPath(file: string): Promise<string | undefined> {
    const path = this.paths.get(file) ?? this.search(withSlashes(file));
    this.paths.set(file, path);
    return path;
  }

  private async search(file: string): Promise<string | undefined> {
    const notebookFolder = PathExt.dirname(this.panel.context.path);
    if (file.startsWith("<")) return undefined;
    if (!/^(\w:)?\//.test(file)) return PathExt.join(notebookFolder, file);
    const home = /^(\w:)?\/(root|(home|Users)\/[^/]+)/.exec(file)?.[0] ?? "~";
    const root = PageConfig.getOption("serverRoot");
    if (!root) return undefined;
    const direct = pathWithin(root.replace(/^~/, home), file);
    if (direct) return direct;
    // The root, or any folder between it and the notebook, may be a link. The kernel can tell.
    const parts = notebookFolder.split("/").filter(Boolean);
    const folders = ["", ...parts.map((_, index) => parts.slice(0, index + 1).join("/"))];
    const asked = [file, ...folders.map((folder) => `${root}/${folder}`)];
    const [real, ...realFolders] = (await this.view.realPaths?.(asked).catch(() => [])) ?? [];
    for (const [index, folder] of realFolders.entries()) {
      const rest = pathWithin(folder, real);
      if (rest) return PathExt.join(folders[index], rest);
    }
    return undefined;
  }
}
