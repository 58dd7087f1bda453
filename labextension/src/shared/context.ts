/** What a view is given. A bundle's index.ts exports `render(context)`. */
import type { Params, RequestName, Result } from "./protocol";

/** `waiting`: a request has had no reply for a while. `gone`: the kernel restarted or died. */
export type KernelState = "ready" | "waiting" | "gone";

export type Library = "plotly" | "graphviz";

export interface SourceLocation {
  file: string;
  line: number;
  code: string;
  label: string;
  /** The source of one call on that line, and where it lies. */
  expression?: string;
  span?: { line: number; column: number; end_line: number; end_column: number } | null;
}

export interface LineMark {
  location: SourceLocation;
  severity: "error" | "warning" | "note";
  message: string;
}

/** What only the JupyterLab extension can do. */
export interface Extension {
  /** Shows the line in its cell or file. Resolves to false if it is no longer there. */
  reveal(location: SourceLocation): Promise<boolean>;
  /** Marks these lines in the editor, in place of this view's earlier marks. */
  mark(marks: LineMark[]): void;
  // An older extension lacks the next two.
  /** Marks the location's expression in its editor, without scrolling. Null clears the mark. */
  light?(location: SourceLocation | null): void;
  /** Tells which of these expressions the pointer is on in an editor. Replaces the last list. */
  follow?(locations: SourceLocation[], hovered: (index: number | null) => void): void;
  /** Opens a second view of the widget. Absent in such a view, and where there are no tabs. */
  detach?: (where: "tab" | "side", title: string) => void;
}

/** All that a view has without a kernel: in a saved page and in the file viewer. */
export interface Page {
  /** The view's own element. It has the class `al-root`, and so the theme's tokens. */
  el: HTMLElement;
  /** Aborts when the view is removed. */
  signal: AbortSignal;
  /** The source of a library. Use it through `layOut` or `loadPlotly`. */
  library(name: Library): Promise<string>;
  /** True where `el` has a height of its own, a tab or a whole page, that the view should fill. */
  fills: boolean;
  extension?: Extension;
}

export interface ViewContext extends Page {
  /** Rejects with a RequestError. */
  request<Name extends RequestName>(name: Name, params: Params<Name>): Promise<Result<Name>>;
  /** A synced trait, decoded if it is a `payload()`. */
  get<Value>(trait: string): Value;
  set(trait: string, value: unknown): void;
  onChange(trait: string, listener: () => void): void;
  /** Renders another widget, named as `anywidget:<model id>`, until the signal aborts. */
  embed(reference: string, el: HTMLElement, signal: AbortSignal): Promise<void>;
  /** Calls the listener now and at every change. */
  onKernelState(listener: (state: KernelState) => void): void;
}
