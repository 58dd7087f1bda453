/** The parts of a snapshot, each unpacked on first use. render/packing.py packs them. */
import { decode } from "../shared/protocol";
import { unzip } from "../shared/scripts";
import type { PackedParts, SavedNode, Snapshot } from "./types";

export const DAMAGED = "This is not a saved lens, or it is damaged. Export it again.";

export class Parts {
  private readonly unpacked = new Map<string | number, Promise<unknown>>();

  constructor(private readonly snapshot: Snapshot) {}

  get<Name extends keyof PackedParts>(name: Name): Promise<PackedParts[Name]> {
    return this.once(name, this.snapshot[name]) as Promise<PackedParts[Name]>;
  }

  async node(id: number): Promise<SavedNode> {
    const size = this.snapshot.nodes_per_chunk;
    const index = Math.floor(id / size);
    return ((await this.once(index, this.snapshot.nodes[index])) as SavedNode[])[id % size];
  }

  private once(key: string | number, packed: unknown): Promise<unknown> {
    const part = this.unpacked.get(key) ?? unpack(packed);
    this.unpacked.set(key, part);
    return part;
  }
}

async function unpack(packed: unknown): Promise<unknown> {
  const zipped = (packed as { $gzip?: string } | null)?.$gzip;
  if (zipped === undefined) return packed;
  try {
    const text = await unzipBase64(zipped);
    const contents: unknown = JSON.parse(text);
    // Decoding copies everything, which takes seconds for a large graph.
    return text.includes('"$float"') ? decode(contents) : contents;
  } catch (cause) {
    throw new Error(DAMAGED, { cause });
  }
}

export function unzipBase64(text: string): Promise<string> {
  return unzip(Uint8Array.from(atob(text), (character) => character.charCodeAt(0)));
}
