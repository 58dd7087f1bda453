/** Sends the user's actions to the kernel one at a time, dropping those that were overtaken. */
import type { ViewContext } from "../shared/context";

interface Action {
  /** A waiting action is replaced by the next one if they have the same key. */
  key?: string;
  send(): Promise<unknown>;
}

interface Listeners {
  started(): void;
  finished(error?: unknown): void;
}

export class Actions {
  private readonly waiting: Action[] = [];
  private sending?: Action;

  constructor(
    private readonly context: ViewContext,
    private readonly listeners: Listeners,
  ) {}

  get busy(): boolean {
    return !!this.sending || this.waiting.length > 0;
  }

  /** Whether the page's value of this control is already out of date. */
  isChanging(control: string): boolean {
    return [this.sending, ...this.waiting].some((action) => action?.key === `control ${control}`);
  }

  change(control: string, value: unknown): void {
    const send = () => this.context.request("explorer.change", { control, value });
    this.add({ key: `control ${control}`, send });
  }

  point(plot: string, x: number, y: number, dragging: boolean): void {
    const send = () => this.context.request("explorer.point", { plot, x, y, dragging });
    this.add({ key: dragging ? `drag ${plot}` : undefined, send });
  }

  advance(): void {
    this.add({ key: "advance", send: () => this.context.request("explorer.advance", {}) });
  }

  private add(action: Action): void {
    if (action.key && this.waiting.at(-1)?.key === action.key) this.waiting.pop();
    this.waiting.push(action);
    this.listeners.started();
    void this.sendNext();
  }

  private async sendNext(): Promise<void> {
    const action = this.sending || this.context.signal.aborted ? undefined : this.waiting.shift();
    if (!action) return;
    this.sending = action;
    const error = await action.send().then(
      () => undefined,
      (reason: unknown) => reason,
    );
    this.sending = undefined;
    if (this.context.signal.aborted) return;
    // The kernel works on the next action while this one is drawn.
    const next = this.sendNext();
    this.listeners.finished(error);
    await next;
  }
}
