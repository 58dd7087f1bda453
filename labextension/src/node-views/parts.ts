/** Pieces that the three tabs share. */
import { errorBox } from "../shared/controls";
import { type Child, h, setChildren } from "../shared/dom";

export function section(title: string, ...children: Child[]): HTMLElement {
  return h(
    "section",
    { class: "al-nv-section", "aria-label": title },
    h("h4", {}, title),
    children,
  );
}

export function remark(...children: Child[]): HTMLElement {
  return h("p", { class: "al-muted" }, children);
}

/** Shows what a task makes, or its error. Of tasks that overlap, the last one started counts. */
export function outlet(el: HTMLElement): (task: () => Promise<Child>) => Promise<void> {
  let latest = 0;
  return async (task) => {
    const turn = ++latest;
    el.setAttribute("aria-busy", "true");
    const content = await task().catch(errorBox);
    if (turn !== latest) return;
    el.removeAttribute("aria-busy");
    setChildren(el, content);
  };
}

export function digits(value: number, count: number): string {
  if (!Number.isFinite(value)) return String(value).replace("inity", "");
  const rounded = Number(value.toPrecision(count));
  const plain = rounded === 0 || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e5);
  return plain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}
