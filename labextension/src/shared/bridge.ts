/** How a widget finds the JupyterLab extension, which is built and loaded apart from it. */
import type { Extension } from "./context";

export interface BridgedView {
  el: HTMLElement;
  signal: AbortSignal;
  /** The id of the widget's kernel. */
  kernel?: string;
  /** True for a view that `renderInto` made. */
  detached: boolean;
  /** Renders another view of the same widget. */
  renderInto(el: HTMLElement, signal: AbortSignal): void;
  /** The kernel's paths without links or `~`. An older kernel lacks it. */
  realPaths?(paths: string[]): Promise<string[]>;
}

/** The name carries a version: a kernel and a server may have different releases installed. */
export const bridge = globalThis as {
  autogradLensExtensionV1?: (view: BridgedView) => Extension | undefined;
};
