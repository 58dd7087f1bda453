/** Small pieces that every view shows in the same way. */
import { kernelGone } from "./connection";
import type { ViewContext } from "./context";
import { h } from "./dom";

/** A line that is empty until the kernel is slow to answer, or gone. */
export function kernelStatus(context: Pick<ViewContext, "onKernelState" | "get">): HTMLElement {
  const gone = kernelGone(context.get("_rerun_advice"));
  const text = { ready: "", waiting: "Waiting for the kernel…", gone };
  const status = h("span", { class: "al-kernel-status", role: "status" });
  context.onKernelState((state) => {
    status.dataset.state = state;
    status.textContent = text[state];
  });
  return status;
}

/** An error, shown in place of the result that it prevented. */
export function errorBox(error: unknown): HTMLElement {
  const { message = String(error), traceback } = error as { message?: string; traceback?: string };
  return h(
    "div",
    { class: "al-error", role: "alert" },
    message,
    !!traceback && h("details", {}, h("summary", {}, "Traceback"), h("pre", {}, traceback)),
  );
}

export function copyButton(label: string, text: () => string | Promise<string>): HTMLElement {
  const copy = async () => {
    try {
      await writeClipboard(await text());
      button.textContent = "Copied";
    } catch (error) {
      button.textContent = "Could not copy";
      button.title = error instanceof Error ? error.message : "";
    }
    setTimeout(() => (button.textContent = label), 1500);
  };
  const button = h("button", { class: "al-button", onclick: () => void copy() }, label);
  return button;
}

async function writeClipboard(text: string): Promise<void> {
  if (window.isSecureContext) return navigator.clipboard.writeText(text);
  // A remote server on plain HTTP has no clipboard API.
  const focused = document.activeElement as HTMLElement | null;
  const area = h("textarea", { style: "position: fixed; opacity: 0" }, text);
  document.body.append(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  focused?.focus();
  if (!copied) throw new Error("The browser refused access to the clipboard.");
}
