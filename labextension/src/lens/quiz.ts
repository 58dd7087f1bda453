/** The quiz: which answers are still hidden. Every view that could give one away asks here. */
import type { Lens } from "./lens";

/**
 * `sentBy`: the gradients that a node sends, or with null, a closed group.
 * `arrivingAt`: a node's incoming gradient, which is what the nodes above it send.
 * `around`: anything else that is worked out from one node's gradients, such as a finding on it.
 * `"whole-pass"`: the verdict, the tables and the plots, which draw on every node.
 */
export type Secret =
  { sentBy: number | null } | { arrivingAt: number } | { around: number | null } | "whole-pass";

export type Outcome = "right" | "revealed";

export class Quiz {
  private running = false;
  private readonly outcomes = new Map<number, Outcome>();

  constructor(private readonly lens: Lens) {}

  get on(): boolean {
    return this.running;
  }

  /** Starts the quiz afresh, or ends it. */
  switch(on: boolean): void {
    if (on === this.running) return;
    this.running = on;
    this.outcomes.clear();
    this.lens.kernel?.set("quiz", on);
    this.lens.emit("quiz");
  }

  hides(secret: Secret): boolean {
    if (!this.running) return false;
    if (secret === "whole-pass") return true;
    if ("sentBy" in secret) return secret.sentBy === null || !this.outcomes.has(secret.sentBy);
    if ("arrivingAt" in secret) return this.hidesArrival(secret.arrivingAt);
    const node = secret.around;
    if (node === null || this.hidesArrival(node)) return true;
    const asks = this.lens.scene.boxes.some((box) => box.node === node && box.kind === "backward");
    return asks && !this.outcomes.has(node);
  }

  outcome(node: number): Outcome | undefined {
    return this.outcomes.get(node);
  }

  count(outcome: Outcome): number {
    return [...this.outcomes.values()].filter((each) => each === outcome).length;
  }

  settle(node: number, outcome: Outcome): void {
    if (!this.hides({ sentBy: node })) return;
    this.outcomes.set(node, outcome);
    this.lens.emit("answer");
  }

  private hidesArrival(node: number): boolean {
    const { lens } = this;
    // A leaf that is used in several places has a box beside each.
    const boxes = lens.scene.boxes.filter((box) => box.node === node).map((box) => box.id);
    const senders = lens.scene.links
      .filter((link) => boxes.includes(link.target))
      .flatMap((link) => lens.box(link.source) ?? [])
      .filter((box) => box.kind !== "untracked");
    return !boxes.length || senders.some((box) => this.hides({ sentBy: box.node }));
  }
}
