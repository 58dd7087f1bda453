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

const [LEFT, RIGHT, TOP, BOTTOM] = [46, 12, 18, 34];
const MOST_DOTS = 40;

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

  const gridlines = (logs.length ? [low, (low + high) / 2, high] : []).map((log) => [
    svg("path", { class: "al-gridline", d: `M${LEFT} ${y(log)}H${width - RIGHT}` }),
    svg("text", { x: LEFT - 6, y: y(log) + 3, "text-anchor": "end" }, formatNumber(10 ** log, 2)),
  ]);
  const axis = [
    svg("text", { x: LEFT, y: height - 6 }, "0"),
    svg("text", { x: x((count - 1) / 2), y: height - 6, "text-anchor": "middle" }, unit),
    svg("text", { x: x(count - 1), y: height - 6, "text-anchor": "end" }, formatCount(count - 1)),
  ];
  const plotted = new Set(sized);
  const line = points.map((point, at) => {
    const command = plotted.has(points[at - 1]) ? "L" : "M";
    return plotted.has(point) ? `${command}${x(point.index)} ${level(point)}h0` : "";
  });
  const dots = points
    .filter(({ state }) => state !== "none" && (state !== "ok" || points.length <= MOST_DOTS))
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
  const caption = ["Norm, on a log scale", ...key].join(" · ");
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
