/** Which box an arrow key leads to. */
import type { Scene } from "./types";
import type { Bounds } from "./viewport";

export const DIRECTIONS: Record<string, [number, number] | undefined> = {
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
};

/** Up and down follow an arrow where there is one. Otherwise, the nearest box that way. */
export function neighbour(
  scene: Scene,
  bounds: Map<string, Bounds>,
  from: string,
  [dx, dy]: [number, number],
): string | undefined {
  const origin = bounds.get(from);
  if (!origin) return undefined;
  const fromBox = scene.boxes.some((box) => box.id === from);
  const start = [origin.x + origin.width / 2, origin.y + (fromBox ? origin.height / 2 : 0)];
  // From an open group's title, down leads to its first row, however far to the side that is.
  const sideways = dx ? 6 : fromBox ? 1 : 0.01;
  const joined = new Set(
    scene.links.flatMap(({ source, target }) => {
      if (dy > 0 && source === from) return [target];
      return dy < 0 && target === from ? [source] : [];
    }),
  );
  let best: { id: string; cost: number } | undefined;
  for (const { id, kind } of scene.boxes) {
    const box = bounds.get(id);
    if (!box || (joined.size && !joined.has(id))) continue;
    const [x, y] = [box.x + box.width / 2 - start[0], box.y + box.height / 2 - start[1]];
    const [ahead, aside] = [x * dx + y * dy, Math.abs(x * dy + y * dx)];
    // Going down stays on the chain of operations; its leaves are to the side.
    const detour = joined.size && kind === "leaf" ? 1e4 : 0;
    const cost = ahead + aside * sideways + detour;
    if (ahead > 1 && (!best || cost < best.cost)) best = { id, cost };
  }
  return best?.id;
}
