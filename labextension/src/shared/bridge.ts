/** How a widget finds the JupyterLab extension, which is built and loaded apart from it. */
import type { Extension } from "./context";

export interface BridgedView {
  el: HTMLElement;
  signal: AbortSignal;
  /** For a detached view, the element of the view in the notebook. */
  origin?: HTMLElement;
  /** Renders another view of the same widget. */
  renderInto(el: HTMLElement, signal: AbortSignal): void;
}

/** The name carries a version: a kernel and a server may have different releases installed. */
export const bridge = globalThis as {
  autogradLensExtensionV1?: (view: BridgedView) => Extension;
};
