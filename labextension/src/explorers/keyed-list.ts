/** Elements that outlive a redraw, so that a slider keeps its drag and a button its focus. */

export interface ItemView<Item> {
  element: HTMLElement;
  show(item: Item): void;
}

export class KeyedList<Item extends { name: string }> {
  private views = new Map<string, ItemView<Item>>();

  constructor(
    readonly element: HTMLElement,
    private readonly create: (item: Item) => ItemView<Item>,
  ) {}

  show(items: Item[]): void {
    const kept = new Map(
      items.map((item) => [item.name, this.views.get(item.name) ?? this.create(item)]),
    );
    for (const [name, view] of this.views) if (!kept.has(name)) view.element.remove();
    this.views = kept;
    [...kept.values()].forEach((view, index) => {
      view.show(items[index]);
      const current = this.element.children.item(index);
      if (current !== view.element) this.element.insertBefore(view.element, current);
    });
  }
}
