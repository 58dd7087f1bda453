/** The part of plotly's figure format that plots/drawing.py writes. */

export type Range = [number, number];

export interface Packed {
  dtype: "f4" | "f8";
  bdata: string;
  shape: string;
}

export interface Stroke {
  color?: string;
  width: number;
  dash?: "solid" | "dash" | "dot";
}

export interface Scatter {
  type: "scatter";
  x: Packed;
  y: Packed;
  mode: string;
  name: string;
  showlegend: boolean;
  yaxis?: "y2";
  connectgaps?: boolean;
  line?: Stroke;
  marker?: { color: string; size: number; symbol: string; line?: Stroke };
  text?: string[];
  textposition?: string | string[];
  textfont?: { size: number; color: string };
}

export interface Heatmap {
  type: "heatmap" | "contour";
  x: Packed;
  y: Packed;
  z: Packed;
  zmin: number;
  zmax: number;
  colorscale: [number, string][];
  colorbar: { thickness: number; xpad: number; len: number; dtick: number };
  xgap?: number;
  contours?: { start: number; end: number; size: number };
  line?: Stroke;
}

export interface Axis {
  title: { text: string };
  range: Range;
  nticks: number;
  gridcolor: string;
  zerolinecolor: string;
  domain?: Range;
  dtick?: number;
  tickvals?: number[];
  ticktext?: string[];
  showgrid?: boolean;
  zeroline?: boolean;
  linecolor?: string;
  scaleanchor?: "x";
  scaleratio?: number;
}

export interface Shape {
  x0: number;
  x1: number;
  y0: number;
  y1: number;
  /** Set for a band over the plot's whole height. */
  yref?: "paper";
  fillcolor?: string;
  line: Stroke;
}

export interface Figure {
  data: (Scatter | Heatmap)[];
  layout: {
    width: number;
    height: number;
    margin: { l: number; r: number; t: number; b: number; autoexpand?: boolean };
    font: { color: string; size: number; family: string };
    xaxis: Axis;
    yaxis: Axis;
    yaxis2?: Axis;
    shapes?: Shape[];
    dragmode?: "zoom" | false;
  };
}

export interface Look {
  ink: string;
  paper: string;
  family: string;
}

/** The figures' stand-ins for the theme's text and background: INK and PAPER in drawing.py. */
const INK = '"#1f2937"';
const PAPER = '"#fefefe"';

/** A figure in the theme's colours, laid out for this much room. */
export function readFigure(json: string, { ink, paper, family }: Look, room: number): Figure {
  const themed = json.replaceAll(INK, JSON.stringify(ink)).replaceAll(PAPER, JSON.stringify(paper));
  const figure = JSON.parse(themed) as Figure;
  const { layout } = figure;
  const { l, r, t, b } = layout.margin;
  // With a fixed aspect, more width would only push the colour bar away.
  const useful = l + r + (layout.height - t - b) * Math.max(aspect(figure) ?? Infinity, 0.5);
  layout.width = Math.min(room, Math.ceil(useful));
  layout.font.family = family;
  // Making room costs plotly a second pass, and only a legend of several rows needs it.
  const legendWidth = legend(figure).reduce((sum, { name }) => sum + 45 + 7 * name.length, 0);
  layout.margin.autoexpand = legendWidth > layout.width - l - r;
  return figure;
}

/** The plot area's width over its height, if that is fixed. */
export function aspect({ layout: { xaxis, yaxis } }: Figure): number | undefined {
  const length = ([from, to]: Range) => Math.abs(to - from);
  return yaxis.scaleanchor && length(xaxis.range) / length(yaxis.range) / (yaxis.scaleratio ?? 1);
}

export function legend({ data }: Figure): Scatter[] {
  return data.filter((trace): trace is Scatter => trace.type === "scatter" && trace.showlegend);
}

export function unpack({ dtype, bdata }: Packed): Float32Array | Float64Array {
  const text = atob(bdata);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return dtype === "f4" ? new Float32Array(bytes.buffer) : new Float64Array(bytes.buffer);
}
