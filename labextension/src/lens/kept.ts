/** Panels that stay alive while they are off the screen, so that the work in them is not lost. */

interface Entry<Content> {
  content: Content;
  lifetime: AbortController;
}

export class Kept<Content> {
  /** The most recently used comes last. */
  private readonly entries = new Map<string, Entry<Content>>();

  constructor(
    private readonly most: number,
    until: AbortSignal,
  ) {
    until.addEventListener("abort", () => this.drop());
  }

  /** `make` gets a signal that aborts when its content is dropped. */
  get(key: string, make: (signal: AbortSignal) => Content): Content {
    const lifetime = new AbortController();
    const entry = this.entries.get(key) ?? { content: make(lifetime.signal), lifetime };
    this.entries.delete(key);
    this.entries.set(key, entry);
    const [oldest] = this.entries.keys();
    if (this.entries.size > this.most) this.drop((each) => each === oldest);
    return entry.content;
  }

  drop(which: (key: string) => boolean = () => true): void {
    for (const [key, { lifetime }] of this.entries) {
      if (!which(key)) continue;
      this.entries.delete(key);
      lifetime.abort();
    }
  }
}
