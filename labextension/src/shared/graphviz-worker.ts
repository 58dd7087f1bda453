/** Lays out DOT off the main thread, where a slow layout can be stopped. */
import { Graphviz } from "@hpcc-js/wasm-graphviz";

export type LayoutReply = { svg: string } | { error: string };

const graphviz = Graphviz.load();

async function layOut(dot: string): Promise<LayoutReply> {
  try {
    return { svg: (await graphviz).dot(dot) };
  } catch (error) {
    return { error: error instanceof Error ? error.message : String(error) };
  }
}

self.onmessage = async ({ data }: MessageEvent<string>) => self.postMessage(await layOut(data));
