/** Builds elements. Strings always become text, never markup. */

export type Child = Node | string | number | false | null | undefined | Child[];

type Listeners = {
  [Name in keyof HTMLElementEventMap as `on${Name}`]?: (event: HTMLElementEventMap[Name]) => void;
};

/** Attributes by their HTML names, and listeners such as `onclick`. */
export type Attributes = Listeners & Record<string, unknown>;

function flatten(children: Child[]): (Node | string)[] {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return flatten(child);
    if (child === false || child == null) return [];
    return [typeof child === "number" ? String(child) : child];
  });
}

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value as () => void);
    else if (typeof value === "boolean" && !name.startsWith("aria-")) {
      element.toggleAttribute(name, value);
    } else if (value != null) element.setAttribute(name, `${value as string}`);
  }
  element.append(...flatten(children));
  return element;
}

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg<Tag extends keyof SVGElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): SVGElementTagNameMap[Tag] {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function setChildren(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...flatten(children));
}

const sheets = new Set<string>();
const styled = new WeakMap<Node, Set<string>>();

/** Adds style sheets to the page, once. Their selectors all name an `.al-` class. */
export function addStyles(...added: string[]): void {
  for (const sheet of added) sheets.add(sheet);
  styleRootOf(document.head);
}

/** A page's sheets do not reach into a shadow root, where marimo puts each widget. */
export function styleRootOf(el: Element): void {
  const root = el.getRootNode();
  const parent = root instanceof ShadowRoot ? root : document.head;
  const present = styled.get(parent) ?? new Set<string>();
  styled.set(parent, present);
  for (const sheet of sheets) {
    if (!present.has(sheet)) parent.append(h("style", {}, sheet));
    present.add(sheet);
  }
}

export function download(name: string, contents: BlobPart, type: string): void {
  const href = URL.createObjectURL(new Blob([contents], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
