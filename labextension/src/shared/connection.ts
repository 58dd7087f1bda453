/** One view's requests to the kernel, and whether the kernel can still answer them. */
import type { KernelState } from "./context";
import { type Buffer, decode, RequestError } from "./protocol";

/** `advice` is the widget's `_rerun_advice`. */
export const kernelGone = (advice: unknown) =>
  `The kernel has restarted or stopped. ${String(advice)}.`;

/** A reply that comes sooner than this needs no sign of waiting. */
const PATIENCE_MS = 400;

interface Signal {
  connect(slot: () => void): void;
  disconnect(slot: () => void): void;
}

export interface Model {
  get(trait: string): unknown;
  set(trait: string, value: unknown): void;
  save_changes(): void;
  send(message: unknown): void;
  on(event: string, listener: (...details: never[]) => void): void;
  off(event: string, listener: (...details: never[]) => void): void;
  widget_manager?: {
    /** For an unknown id it throws, rejects, gives nothing or never settles, by the host. */
    get_model(id: string): Promise<Model> | undefined;
    /** Only Jupyter's own front ends tell of the kernel. */
    kernel?: Kernel | null;
    /** Where ipywidgets 7 has it. */
    context?: { sessionContext?: { session: { kernel: Kernel | null } | null } };
  };
}

interface Kernel {
  id: string;
  status: string;
  statusChanged: Signal;
  disposed: Signal;
  isDisposed: boolean;
}

/** Null if the kernel is gone, and undefined where the host does not tell. */
export function kernelOf({ widget_manager: manager }: Model): Kernel | null | undefined {
  return manager?.kernel === undefined
    ? manager?.context?.sessionContext?.session?.kernel
    : manager.kernel;
}

interface Reply {
  id?: string;
  result?: unknown;
  error?: { kind: string; message: string; traceback: string };
}

interface Pending {
  resolve(result: unknown): void;
  reject(error: Error): void;
  timer: number;
  late: boolean;
}

export class Connection {
  private state: KernelState = "ready";
  private readonly pending = new Map<string, Pending>();
  private readonly listeners: ((state: KernelState) => void)[] = [];
  // Every view of the widget, in every browser tab, hears every reply.
  private readonly prefix = Math.random().toString(36).slice(2);
  private sent = 0;

  constructor(
    private readonly model: Model,
    private readonly signal: AbortSignal,
  ) {
    this.listen("msg:custom", (reply: Reply, buffers: Buffer[]) => this.settle(reply, buffers));
    this.listen("comm:close", () => this.lose());
    const kernel = kernelOf(model);
    if (kernel === null) this.lose();
    if (!kernel) return;
    const check = () => {
      if (kernel.isDisposed || /restarting|dead/.test(kernel.status)) this.lose();
    };
    for (const source of [kernel.statusChanged, kernel.disposed]) {
      source.connect(check);
      signal.addEventListener("abort", () => source.disconnect(check));
    }
    check();
  }

  listen(event: string, listener: (...details: never[]) => void): void {
    this.model.on(event, listener);
    this.signal.addEventListener("abort", () => this.model.off(event, listener));
  }

  get alive(): boolean {
    return this.state !== "gone";
  }

  watch(listener: (state: KernelState) => void): void {
    this.listeners.push(listener);
    listener(this.state);
  }

  request(request: string, params: unknown): Promise<unknown> {
    if (!this.alive) return Promise.reject(this.goneError());
    const id = `${this.prefix}-${this.sent++}`;
    return new Promise((resolve, reject) => {
      const timer = window.setTimeout(() => {
        entry.late = true;
        this.enter("waiting");
      }, PATIENCE_MS);
      const entry = { resolve, reject, timer, late: false };
      this.pending.set(id, entry);
      this.model.send({ id, request, params });
    });
  }

  private settle({ id = "", result, error }: Reply, buffers: Buffer[]): void {
    const entry = this.pending.get(id);
    if (!entry) return;
    this.pending.delete(id);
    clearTimeout(entry.timer);
    if (![...this.pending.values()].some(({ late }) => late)) this.enter("ready");
    if (error) entry.reject(new RequestError(error.message, error.kind, error.traceback));
    else entry.resolve(decode(result, buffers));
  }

  private lose(): void {
    this.enter("gone");
    for (const entry of this.pending.values()) {
      clearTimeout(entry.timer);
      entry.reject(this.goneError());
    }
    this.pending.clear();
  }

  private goneError(): RequestError {
    return new RequestError(kernelGone(this.model.get("_rerun_advice")), "KernelGone");
  }

  private enter(state: KernelState): void {
    if (state === this.state || !this.alive || this.signal.aborted) return;
    this.state = state;
    for (const listener of this.listeners) listener(state);
  }
}
