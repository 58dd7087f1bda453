/** Lines, markers, heatmaps and contours on a canvas. */
import { type Heatmap, type Scatter, type Stroke, unpack } from "./figure";

export type Pen = CanvasRenderingContext2D;
type Values = ArrayLike<number>;

/** From data to pixels. */
export interface Frame {
  x: (value: number) => number;
  y: (value: number) => number;
  family: string;
  paper: string;
}

const DASHES = { solid: [], dash: [9, 9], dot: [3, 3] };

export function stroke(pen: Pen, { color, width, dash = "solid" }: Stroke): void {
  if (!color || !width) return;
  pen.strokeStyle = color;
  pen.lineWidth = width;
  pen.miterLimit = 2;
  pen.setLineDash(DASHES[dash]);
  pen.stroke();
}

export function drawScatter(pen: Pen, trace: Scatter, frame: Frame): void {
  const [xs, ys] = [Array.from(unpack(trace.x), frame.x), Array.from(unpack(trace.y), frame.y)];
  const { line, marker, text = [], textfont, textposition = "" } = trace;
  if (line && trace.mode.includes("lines")) {
    let joined = false;
    pen.beginPath();
    xs.forEach((x, index) => {
      const finite = Number.isFinite(x + ys[index]);
      if (finite) pen[joined ? "lineTo" : "moveTo"](x, ys[index]);
      joined = finite || (joined && !!trace.connectgaps);
    });
    stroke(pen, line);
  }
  if (!marker || !trace.mode.includes("markers")) return;
  const radius = marker.size / 2;
  const isCross = marker.symbol === "x";
  pen.beginPath();
  xs.forEach((x, index) => {
    const y = ys[index];
    if (isCross) {
      for (const side of [-radius, radius]) {
        pen.moveTo(x - radius, y + side);
        pen.lineTo(x + radius, y - side);
      }
    } else if (marker.symbol.startsWith("square")) {
      pen.rect(x - radius, y - radius, marker.size, marker.size);
    } else {
      pen.moveTo(x + radius, y);
      pen.arc(x, y, radius, 0, 2 * Math.PI);
    }
  });
  pen.fillStyle = marker.symbol.endsWith("open") ? "transparent" : marker.color;
  pen.fill();
  stroke(pen, marker.line ?? { color: marker.color, width: isCross ? 2.5 : 0 });
  if (!textfont) return;
  pen.font = `${textfont.size}px ${frame.family}`;
  pen.fillStyle = textfont.color;
  text.forEach((label, index) => {
    const place = typeof textposition === "string" ? textposition : textposition[index];
    const side = place.endsWith("left") ? -1 : place.endsWith("right") ? 1 : 0;
    const gap = radius / 0.8 + 1;
    const down = place.startsWith("top") ? -gap - textfont.size / 4 : gap + textfont.size * 0.75;
    pen.textAlign = (["right", "center", "left"] as const)[side + 1];
    pen.fillText(label, xs[index] + side * gap, ys[index] + down);
  });
}

function channels(colour: string): number[] {
  if (colour.startsWith("#")) {
    return [...[1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16)), 255];
  }
  const [red, green, blue, opacity] = colour.slice(5, -1).split(",").map(Number);
  return [red, green, blue, 255 * opacity];
}

function colourImage({ colorscale, zmin, zmax }: Heatmap, z: Values, columns: number) {
  const colours = colorscale.map(([, colour]) => channels(colour));
  const image = new ImageData(columns, z.length / columns);
  for (let index = 0; index < z.length; index++) {
    const place = Math.min(Math.max((z[index] - zmin) / (zmax - zmin), 0), 1);
    if (Number.isNaN(place)) continue;
    let stop = 1;
    while (colorscale[stop][0] < place) stop++;
    const share =
      (place - colorscale[stop - 1][0]) / (colorscale[stop][0] - colorscale[stop - 1][0]);
    for (let channel = 0; channel < 4; channel++) {
      const from = colours[stop - 1][channel];
      image.data[4 * index + channel] = from + share * (colours[stop][channel] - from);
    }
  }
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/** The outer edges of the cells, from either all their edges or their centres. */
function extent(ticks: Values, cells: number): number[] {
  const half = ticks.length > cells ? 0 : cells > 1 ? (ticks[1] - ticks[0]) / 2 : 0.5;
  return [ticks[0] - half, ticks[ticks.length - 1] + half];
}

export function drawHeatmap(pen: Pen, trace: Heatmap, frame: Frame): void {
  const [rows, columns] = trace.z.shape.split(",").map(Number);
  const [x, y, z] = [trace.x, trace.y, trace.z].map(unpack);
  const [left, right] = extent(x, columns).map(frame.x);
  const [top, bottom] = extent(y, rows).map(frame.y);
  pen.save();
  pen.imageSmoothingEnabled = trace.type === "contour";
  pen.transform((right - left) / columns, 0, 0, (bottom - top) / rows, left, top);
  pen.drawImage(colourImage(trace, z, columns), 0, 0);
  // Paths are traced in cells, and stroked in pixels after the restore.
  pen.beginPath();
  if (trace.contours) traceContours(pen, trace.contours, z, columns);
  for (let line = 1; trace.xgap && line < Math.max(rows, columns); line++) {
    if (line < rows) pen.rect(0, line, columns, 0);
    if (line < columns) pen.rect(line, 0, 0, rows);
  }
  pen.restore();
  stroke(pen, trace.line ?? { color: frame.paper, width: 1 });
}

/** Marching squares: within each square of four samples, join the sides that a level crosses. */
function traceContours(
  pen: Pen,
  levels: NonNullable<Heatmap["contours"]>,
  z: Values,
  width: number,
) {
  const [across, down] = [
    [0, 1, 1, 0, 0],
    [0, 0, 1, 1, 0],
  ];
  for (let index = 0; index < z.length - width - 1; index++) {
    const [column, row] = [index % width, Math.floor(index / width)];
    if (column === width - 1) continue;
    const corners = across.map((right, corner) => z[index + right + down[corner] * width]);
    const first = Math.max(0, Math.ceil((Math.min(...corners) - levels.start) / levels.size));
    const last = (Math.min(levels.end, Math.max(...corners)) - levels.start) / levels.size;
    for (let count = first; count <= last; count++) {
      const level = levels.start + count * levels.size;
      let open = false;
      for (let side = 0; side < 4; side++) {
        if (corners[side] < level === corners[side + 1] < level) continue;
        const share = (level - corners[side]) / (corners[side + 1] - corners[side]);
        const between = (ends: number[]) =>
          0.5 + ends[side] + share * (ends[side + 1] - ends[side]);
        pen[open ? "lineTo" : "moveTo"](column + between(across), row + between(down));
        open = !open;
      }
    }
  }
}
