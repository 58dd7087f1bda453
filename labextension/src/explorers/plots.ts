/** Draws figures with plotly, those on screen first, and reports where they are pressed. */
import type { Config, Data, Layout } from "plotly.js";

import type { Plot } from "../generated/explorers.widget";
import type { Page } from "../shared/context";
import { h } from "../shared/dom";
import type { Plotly } from "../shared/plotly";
import { token } from "../shared/theme";
import type { Actions } from "./actions";
import type { ItemView } from "./keyed-list";

/** The figures' stand-ins for the theme's text and background: INK and PAPER in drawing.py. */
const INK = '"#1f2937"';
const PAPER = '"#fefefe"';
/** Plots out of sight wait until the controls have been still for this long. */
const QUIET_MS = 150;
/** A press that moves less than this, in pixels, is a click. */
const SLACK = 3;

const CONFIG = { displayModeBar: false, typesetMath: false, showTips: false } as Partial<Config>;

interface Figure {
  data: Data[];
  layout: Partial<Layout>;
}

interface Canvas {
  element: HTMLElement;
  plot: Plot;
  width: number;
  visible: boolean;
  /** The figure, colours and width on show. */
  drawn: string;
  /** How many other plots were drawn while this one was out of date. */
  skipped: number;
}

export class Painter {
  private readonly canvases = new Map<Element, Canvas>();
  private readonly sizes: ResizeObserver;
  private readonly sight: IntersectionObserver;
  private timer = 0;
  private frame = 0;
  private pressed?: Element;
  private style = { theme: "", family: "", ink: "", paper: "" };

  constructor(
    private readonly plotly: Plotly,
    private readonly page: Page,
    private readonly actions: Actions,
    private readonly onIdle: () => void,
  ) {
    this.sizes = new ResizeObserver((entries) =>
      this.note(entries, (canvas, entry) => (canvas.width = Math.floor(entry.contentRect.width))),
    );
    this.sight = new IntersectionObserver((entries) =>
      this.note(entries, (canvas, entry) => (canvas.visible = entry.isIntersecting)),
    );
    page.signal.addEventListener("abort", () => {
      clearTimeout(this.timer);
      cancelAnimationFrame(this.frame);
      this.sizes.disconnect();
      this.sight.disconnect();
      for (const { element } of this.canvases.values()) plotly.purge(element);
    });
  }

  get busy(): boolean {
    return [...this.canvases.values()].some((canvas) => !canvas.drawn || this.isStale(canvas));
  }

  add(plot: Plot): ItemView<Plot> {
    const { height } = (JSON.parse(plot.figure as string) as Figure).layout;
    const element = h("div", {
      class: "al-explorer-plot",
      role: "img",
      "aria-label": `Plot: ${plot.name}`,
      "data-plot": plot.name,
      "data-pointer": plot.pointer,
      style: `height: ${height}px`,
    });
    const canvas = { element, plot, width: 0, visible: false, drawn: "", skipped: 0 };
    this.canvases.set(element, canvas);
    this.sizes.observe(element);
    this.sight.observe(element);
    if (plot.pointer !== "none") this.followPointer(element, plot);
    return { element, show: (next) => (canvas.plot = next) };
  }

  /**
   * plotly takes tens of milliseconds a plot, so each gets a frame of its own and the page stays
   * responsive. The plot under the pointer goes first, then those in sight from the top.
   */
  paint(): void {
    clearTimeout(this.timer);
    cancelAnimationFrame(this.frame);
    const stale = [...this.canvases.values()].filter((canvas) => this.isStale(canvas));
    const inSight = stale.filter((canvas) => canvas.visible);
    // During a long drag the others take turns with it, rather than wait for its end.
    const starved = inSight.find((canvas) => canvas.skipped > inSight.length);
    const next = starved ?? inSight.find(({ element }) => element === this.pressed) ?? inSight[0];
    if (next) {
      for (const canvas of inSight) canvas.skipped++;
      this.draw(next);
      this.frame = requestAnimationFrame(
        () => (this.timer = window.setTimeout(() => this.paint())),
      );
    } else if (stale.length) {
      this.timer = window.setTimeout(() => this.paintOutOfSight(), QUIET_MS);
    }
    this.onIdle();
  }

  private paintOutOfSight(): void {
    const next = [...this.canvases.values()].find((canvas) => this.isStale(canvas));
    if (!next || this.actions.busy) return;
    this.draw(next);
    this.timer = window.setTimeout(() => this.paintOutOfSight());
    this.onIdle();
  }

  private isStale(canvas: Canvas): boolean {
    return canvas.width > 0 && canvas.element.isConnected && canvas.drawn !== this.wanted(canvas);
  }

  private note<Entry extends { target: Element }>(
    entries: Entry[],
    record: (canvas: Canvas, entry: Entry) => void,
  ): void {
    for (const entry of entries) {
      const canvas = this.canvases.get(entry.target);
      if (canvas) record(canvas, entry);
    }
    // Drawing inside a ResizeObserver's callback would count as a resize loop.
    clearTimeout(this.timer);
    this.timer = window.setTimeout(() => this.paint());
  }

  private wanted({ plot, width }: Canvas): string {
    return `${width} ${this.page.el.dataset.theme} ${plot.figure as string}`;
  }

  private draw(canvas: Canvas): void {
    const { element, plot, width } = canvas;
    canvas.skipped = 0;
    canvas.drawn = this.wanted(canvas);
    const theme = this.page.el.dataset.theme ?? "";
    if (theme !== this.style.theme) {
      const [ink, paper] = [token(element, "--al-text"), token(element, "--al-bg")];
      const family = token(element, "--al-font");
      this.style = { theme, family, ink: JSON.stringify(ink), paper: JSON.stringify(paper) };
    }
    const { ink, paper, family } = this.style;
    const text = (plot.figure as string).replaceAll(INK, ink).replaceAll(PAPER, paper);
    const { data, layout } = JSON.parse(text) as Figure;
    const dragmode = plot.pointer === "none" ? "zoom" : false;
    const font = { ...layout.font, family };
    const fitted = Math.min(width, naturalWidth(layout));
    // Making room costs a second pass, and only a legend of several rows needs it.
    const margin = { ...layout.margin, autoexpand: legendWidth(data) > fitted - 130 };
    const changes = { width: fitted, dragmode, font, margin } as Partial<Layout>;
    void this.plotly.react(element, data, { ...layout, ...changes }, CONFIG);
  }

  private followPointer(element: HTMLElement, { name, pointer }: Plot): void {
    let press: { area: Element; x: number; y: number; moved: boolean } | undefined;
    const report = (event: PointerEvent, area: Element, dragging: boolean) => {
      const { xaxis, yaxis } = (element as HTMLElement & Figure).layout;
      const box = area.getBoundingClientRect();
      const x = along(xaxis?.range, (event.clientX - box.left) / box.width);
      const y = along(yaxis?.range, (box.bottom - event.clientY) / box.height);
      this.actions.point(name, x, y, dragging);
    };
    element.addEventListener("pointerdown", (event) => {
      const area = (event.target as Element).closest(".nsewdrag");
      if (!area || event.button !== 0 || element.closest("fieldset:disabled")) return;
      this.pressed = element;
      report(event, area, false);
      if (pointer !== "drag") return;
      press = { area, x: event.clientX, y: event.clientY, moved: false };
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", (event) => {
      if (!press) return;
      press.moved ||= Math.hypot(event.clientX - press.x, event.clientY - press.y) > SLACK;
      // A redraw may have replaced the area that was pressed.
      const area = press.area.isConnected ? press.area : element.querySelector(".nsewdrag");
      if (press.moved && area) report(event, area, true);
    });
    element.addEventListener("lostpointercapture", () => (press = undefined));
  }
}

/** A plot with a fixed aspect can't use more width, which would only push its colour bar away. */
function naturalWidth({ xaxis, yaxis, height = 0, margin = {} }: Partial<Layout>): number {
  if (!yaxis?.scaleanchor) return Infinity;
  const { l = 0, r = 0, t = 0, b = 0 } = margin;
  const length = (range: unknown) => Math.abs(along(range, 1) - along(range, 0));
  const aspect = length(xaxis?.range) / length(yaxis.range) / (yaxis.scaleratio ?? 1);
  return Math.ceil(l + r + (height - t - b) * Math.max(aspect, 0.5));
}

function legendWidth(data: Data[]): number {
  const entries = (data as { showlegend?: boolean; name: string }[]).filter((t) => t.showlegend);
  return entries.reduce((width, { name }) => width + 45 + 7 * name.length, 0);
}

function along(range: unknown, share: number): number {
  const [low, high] = range as [number, number];
  return low + (high - low) * Math.min(Math.max(share, 0), 1);
}
