/** A gradient's norm along repetitions or steps, on a logarithmic axis. */
import { h, svg } from "../shared/dom";
import { formatCount, formatNumber } from "./format";
import { hint } from "./parts";
import type { Point, Series } from "./types";

interface ChartOptions {
  width: number;
  height: number;
  /** What an index counts, such as "step". */
  unit: string;
  current?: number | null;
  pick?: (index: number) => void;
}

const [LEFT, RIGHT, TOP, BOTTOM] = [46, 16, 18, 34];
const MOST_DOTS = 40;
const DOT_SPACING = 9;

/** Multiples of 1, 2 or 5 times a power of ten, with at most `room` gaps between them. */
function roundTicks(low: number, high: number, room: number, finest = 0): number[] {
  const rough = Math.max((high - low) / room, finest);
  const base = 10 ** Math.floor(Math.log10(rough));
  const step = base * ([1, 2, 5].find((factor) => factor * base >= rough) ?? 10);
  const [first, last] = [Math.ceil(low / step), Math.floor(high / step)];
  return Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
}

/** The logarithms of round numbers: powers of ten, where the range holds enough of them. */
function logTicks(low: number, high: number, room: number): number[] {
  if (high - low < 1) return roundTicks(10 ** low, 10 ** high, room).map(Math.log10);
  if (high - low > room / 2) return roundTicks(low, high, room, 1);
  return roundTicks(Math.floor(low), high, Infinity, 1)
    .flatMap((power) => [1, 2, 5].map((factor) => power + Math.log10(factor)))
    .filter((log) => log >= low && log <= high);
}

export function seriesChart({ title, count, points }: Series, options: ChartOptions): HTMLElement {
  const { width, height, unit, current, pick } = options;
  const sized = points.filter(({ state, norm }) => state === "ok" && norm && isFinite(norm));
  const logs = sized.map(({ norm }) => Math.log10(norm ?? 1));
  const [least, most] = logs.length ? [Math.min(...logs), Math.max(...logs)] : [0, 0];
  const [low, high] = most - least < 0.1 ? [least - 0.15, most + 0.15] : [least, most];
  const floor = height - BOTTOM;
  const x = (index: number) => LEFT + (index / Math.max(count - 1, 1)) * (width - LEFT - RIGHT);
  const y = (log: number) => floor - ((log - low) / (high - low)) * (floor - TOP);
  const level = ({ state, norm }: Point) =>
    state === "non-finite" ? TOP - 10 : norm ? y(Math.min(Math.log10(norm), high)) : floor + 10;

  const room = Math.max((floor - TOP) / 45, 5);
  const gridlines = (logs.length ? logTicks(low, high, room) : []).map((log) => [
    svg("path", { class: "al-gridline", d: `M${LEFT} ${y(log)}H${width - RIGHT}` }),
    svg("text", { x: LEFT - 6, y: y(log) + 3, "text-anchor": "end" }, formatNumber(10 ** log)),
  ]);
  const axis = roundTicks(0, count - 1, width / 70, 1).map((index) =>
    svg("text", { x: x(index), y: height - 6, "text-anchor": "middle" }, formatCount(index)),
  );
  const plotted = new Set(sized);
  const line = points.map((point, at) => {
    const command = plotted.has(points[at - 1]) ? "L" : "M";
    return plotted.has(point) ? `${command}${x(point.index)} ${level(point)}h0` : "";
  });
  // A long run of zeros or NaNs gets as many marks as fit side by side.
  const stride = Math.ceil(DOT_SPACING / (x(1) - x(0)));
  const column = ({ index }: Point) => Math.floor(index / stride);
  const repeats = (point: Point, before?: Point) =>
    point.state === before?.state && column(point) === column(before);
  const dots = points
    .filter((point, at) =>
      point.state === "ok"
        ? points.length <= MOST_DOTS
        : point.state !== "none" && !repeats(point, points[at - 1]),
    )
    .map((point) => {
      const [cx, cy] = [x(point.index), level(point)];
      return point.state === "non-finite"
        ? svg("path", { class: "al-cross", d: `M${cx - 3} ${cy - 3}l6 6m0-6l-6 6` })
        : svg("circle", { cx, cy, r: 3, "data-state": point.state });
    });
  const rule = (index: number) => `M${x(index)} ${TOP - 14}V${floor + 14}`;
  const cursor = svg("path", { class: "al-cursor", d: current == null ? "" : rule(current) });

  const has = (state: string) => points.some((point) => point.state === state);
  const key = [has("zero") && "○ zero", has("non-finite") && "× NaN or Inf"].filter(Boolean);
  const caption = [`Norm by ${unit}, on a log scale`, ...key].join(" · ");
  const readout = hint(caption);
  const nearest = (event: MouseEvent) => {
    const frame = chart.getBoundingClientRect();
    const at = ((event.clientX - frame.left) / frame.width) * width;
    const distance = (point: Point) => Math.abs(x(point.index) - at);
    return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  };
  const chart = svg(
    "svg",
    {
      class: "al-chart",
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": title,
      onmousemove: (event) => {
        const { index, norm, state } = nearest(event);
        const value = state === "ok" ? `norm ${formatNumber(norm ?? 0)}` : state;
        readout.textContent = `${unit} ${formatCount(index)}: ${value}`;
      },
      onmouseleave: () => (readout.textContent = caption),
      onclick: (event) => pick?.(nearest(event).index),
    },
    gridlines,
    axis,
    cursor,
    svg("path", { class: "al-line", d: line.join("") }),
    dots,
  );
  return h("div", { style: `max-width: ${width * 1.2}px` }, chart, readout);
}
