/** Which keys are a view's, and which go on to the notebook around it. */

/** Keys pressed in a view are the view's: without this, "d d" would delete the cell. */
export function keepKeys(el: HTMLElement): void {
  // JupyterLab's shortcuts match the focused element before they look at its ancestors.
  const suppress = (target: Element) => target.setAttribute("data-lm-suppress-shortcuts", "true");
  suppress(el);
  el.addEventListener("focusin", ({ target }) => suppress(target as Element));
  // It also cancels Enter in any input inside a cell.
  const keepEnter = (event: InputEvent) => {
    if (event.inputType === "insertLineBreak") event.stopPropagation();
  };
  el.addEventListener("beforeinput", keepEnter, true);
  el.addEventListener("keydown", (event) => handBack(el, event));
}

/** Esc leaves the outermost view. Running and saving work as anywhere else in the cell. */
function handBack(el: HTMLElement, event: KeyboardEvent): void {
  if (el.parentElement?.closest(".al-root")) return;
  const cell = el.closest<HTMLElement>(".jp-Cell");
  const forwarded = cell !== null && runsOrSaves(event);
  if (!forwarded && event.key !== "Escape") return;
  event.preventDefault();
  event.stopPropagation();
  (cell ?? el.closest<HTMLElement>("[tabindex]"))?.focus({ preventScroll: true });
  if (forwarded) cell.dispatchEvent(new KeyboardEvent("keydown", event));
}

function runsOrSaves({ key, shiftKey, ctrlKey, metaKey }: KeyboardEvent): boolean {
  const accelerated = ctrlKey || metaKey;
  return key === "Enter" ? shiftKey || accelerated : key === "s" && accelerated;
}
