/** The lens with no kernel: it answers its own requests from render/snapshot.py's data. */
import type { Page, ViewContext } from "../shared/context";
import { decode, type Params, type RequestName, type Result } from "../shared/protocol";
import { Lens } from "./lens";
import { mountLens } from "./shell";
import type { Move, NodeFacts, NodeLink, Overview, ParameterRow, Scene, Series } from "./types";

const VERSION = 1;
const MOST_MATCHES = 50;
const NOT_HELD =
  "A saved lens holds a limited number of views, and not this one. " +
  "al.load() opens every part of a JSON export in a notebook.";

interface Snapshot {
  version: number;
  parts: unknown[];
  scenes: Record<keyof Scene, number[]>[];
  moves: Record<string, number | undefined>;
  overview: Overview;
  nodes: Record<string, { facts: NodeFacts; link: NodeLink; scene: number | null }>;
  parameters: ParameterRow[];
  steps: Series[];
  series: Record<string, Series>;
  members: Record<string, number[]>;
}

type Answer<Name extends RequestName> = (params: Params<Name>) => Result<Name>;
type Answers = { [Name in RequestName]?: Answer<Name> };

function held<Value>(value: Value | null | undefined): Value {
  if (value == null) throw new Error(NOT_HELD);
  return value;
}

function sceneOf({ scenes, parts }: Snapshot, number: number): Scene {
  const lists = Object.entries(scenes[number]).map(([name, list]) => [
    name,
    list.map((part) => parts[part]),
  ]);
  const scene = Object.fromEntries(lists) as Omit<Scene, "dot"> & { dot: string[] };
  return { ...scene, dot: scene.dot.join("\n") };
}

function answersFrom(snapshot: Snapshot): Answers {
  const { nodes, moves } = snapshot;
  const destination = ({ action, group, index }: Move) => {
    const key = [action, group, index].filter((part) => part !== undefined).join(" ");
    return moves[key] ?? (action === "reveal" ? nodes[index ?? -1]?.scene : null);
  };
  const search = (text: string) => {
    const links = Object.values(nodes).map(({ link }) => link);
    const within = (field: "name" | "detail") =>
      links.filter((link) => link[field].toLowerCase().includes(text.trim().toLowerCase()));
    const found = [...new Set([...within("name"), ...within("detail")])];
    const total = snapshot.overview.node_count;
    if (found.length || links.length === total) return found.slice(0, MOST_MATCHES);
    throw new Error(
      `No match in the ${links.length} of ${total} nodes that this saved lens holds.`,
    );
  };
  return {
    "lens.fold": ({ move }) => sceneOf(snapshot, held(destination(move))),
    "lens.select": ({ node }) => held(nodes[node]).facts,
    "lens.search": ({ text }) => search(text).map((link) => ({ ...link, group: "" })),
    "lens.members": ({ box }) => held(snapshot.members[box]).flatMap((id) => nodes[id]?.link ?? []),
    "lens.repetitions": ({ group }) => held(snapshot.series[group]),
    "lens.parameters": () => snapshot.parameters,
    "lens.steps": () => snapshot.steps,
  };
}

/** Throws an error that is fit to show if the data is not a snapshot that this code can read. */
export function mount(page: Page, data: unknown): void {
  const version = (data as Partial<Snapshot> | null)?.version;
  if (typeof version === "number" && version > VERSION) {
    throw new Error("A newer autograd-lens saved this file. Upgrade to open it.");
  }
  try {
    const snapshot = decode(data) as Snapshot;
    const { overview, nodes } = snapshot;
    const fault = overview.findings.find(({ severity }) => severity !== "note");
    const selected = nodes[fault?.node ?? -1]?.facts ?? null;
    const opening = {
      overview,
      scene: sceneOf(snapshot, 0),
      selected,
      live: false,
      can_step: false,
      has_values: false,
      backend: "",
    };
    const answers = answersFrom(snapshot);
    const request: ViewContext["request"] = (name, params) =>
      new Promise((resolve) => resolve(held<Answer<typeof name>>(answers[name])(params)));
    mountLens(new Lens(page, opening, request));
  } catch (cause) {
    throw new Error("This is not a saved lens, or it is damaged. Export it again.", { cause });
  }
}
