/** Pan and zoom, by pointer and wheel. */

export interface Bounds {
  x: number;
  y: number;
  width: number;
  height: number;
}

const SMALLEST = 0.03;
const LARGEST = 3;
const DECIPHERABLE = 0.6;
const LEGIBLE = 0.8;
const READABLE = 0.95;
const COMFORTABLE = 1.15;
const MARGIN = 12;
/** The zoom buttons cover this much of the left edge. */
const GUTTER = 36;
const DRAG_PIXELS = 4;

const clamp = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

export class Viewport {
  content: Bounds = { x: 0, y: 0, width: 1, height: 1 };
  /** False until the user pans or zooms. */
  touched = false;
  private x = 0;
  private y = 0;
  private scale = 1;
  private width = 0;

  constructor(
    private readonly frame: HTMLElement,
    private readonly layer: SVGGElement,
  ) {
    frame.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    frame.addEventListener("pointerdown", (event) => this.drag(event));
  }

  /** As much as can be read. If that is not everything, the part around `focus`. */
  home(focus?: Bounds): void {
    const whole = this.fitting();
    this.scale = whole < LEGIBLE ? READABLE : Math.min(whole, COMFORTABLE);
    this.centre(focus ?? this.content);
    this.touched = false;
  }

  /** Keeps in the middle what was there before the frame's width changed. */
  resized(): void {
    const { clientWidth } = this.frame;
    this.moveTo(this.x + (clientWidth - (this.width || clientWidth)) / 2, this.y);
    this.width = clientWidth;
  }

  fit(): void {
    this.scale = clamp(this.fitting(), SMALLEST, COMFORTABLE);
    this.centre(this.content);
    this.touched = true;
  }

  zoom(factor: number, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2): void {
    const applied = clamp(this.scale * factor, SMALLEST, LARGEST) / this.scale;
    this.scale *= applied;
    this.touched = true;
    this.moveTo(x + (this.x - x) * applied, y + (this.y - y) * applied);
  }

  /** Moves no further than needed. */
  show(bounds: Bounds): void {
    const shift = (start: number, size: number, room: number) => {
      const margin = clamp((room - size) / 2, MARGIN, room / 5);
      return Math.max(margin - start, Math.min(room - margin - start - size, 0));
    };
    const { x, y, width, height } = this.onScreen(bounds);
    const { clientWidth, clientHeight } = this.frame;
    if (x >= 0 && y >= 0 && x + width <= clientWidth && y + height <= clientHeight) return;
    this.touched = true;
    const [dx, dy] = [shift(x, width, clientWidth), shift(y, height, clientHeight)];
    this.moveTo(this.x + dx, this.y + dy, true);
  }

  /** Like `show`, and zooms in if the text is too small to read. */
  showLegibly(bounds: Bounds): void {
    if (this.scale >= DECIPHERABLE) return this.show(bounds);
    this.home(bounds);
    this.touched = true;
  }

  /** After a new layout, puts the top centre of `now` where that of `before` was. */
  keep(before: Bounds, now: Bounds): void {
    // A graph that was zoomed out to fit, and has shrunk, need not stay too small to read.
    if (this.scale < DECIPHERABLE && this.fitting() > 1.2 * this.scale) return this.fit();
    const dx = before.x + before.width / 2 - now.x - now.width / 2;
    this.touched = true;
    this.moveTo(this.x + dx * this.scale, this.y + (before.y - now.y) * this.scale);
  }

  centre(bounds: Bounds): void {
    const place = (room: number, from: number, size: number, at: number) => {
      if (size * this.scale <= room) return room / 2 - (from + size / 2) * this.scale;
      const last = room - (from + size) * this.scale;
      return clamp(room / 2 - at * this.scale, last, -from * this.scale);
    };
    const { x, y, width, height } = this.content;
    this.moveTo(
      GUTTER + place(this.frame.clientWidth - GUTTER, x, width, bounds.x + bounds.width / 2),
      place(this.frame.clientHeight, y, height, bounds.y + bounds.height / 2),
    );
  }

  private onScreen({ x, y, width, height }: Bounds): Bounds {
    const { scale } = this;
    const corner = { x: this.x + x * scale, y: this.y + y * scale };
    return { ...corner, width: width * scale, height: height * scale };
  }

  private fitting(): number {
    const across = (this.frame.clientWidth - GUTTER - MARGIN) / this.content.width;
    return Math.min(across, (this.frame.clientHeight - MARGIN) / this.content.height);
  }

  private moveTo(x: number, y: number, glide = false): void {
    [this.x, this.y] = [x, y];
    this.layer.classList.toggle("al-gliding", glide);
    this.layer.style.transform = `translate(${x}px, ${y}px) scale(${this.scale})`;
  }

  /** The wheel belongs to the notebook until the graph has the focus, and again at its end. */
  private wheel(event: WheelEvent): void {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      const { left, top } = this.frame.getBoundingClientRect();
      const factor = Math.exp(-clamp(event.deltaY * unit, -25, 25) / 100);
      this.zoom(factor, event.clientX - left, event.clientY - top);
    } else if (this.frame.contains(document.activeElement)) {
      const { x, y, width, height } = this.onScreen(this.content);
      const within = (delta: number, start: number, size: number, room: number) =>
        clamp(-delta * unit, Math.min(room - start - size, 0), Math.max(-start, 0));
      const dx = within(event.deltaX, x, width, this.frame.clientWidth);
      const dy = within(event.deltaY, y, height, this.frame.clientHeight);
      if (Math.hypot(dx, dy) < 0.5) return;
      event.preventDefault();
      this.touched = true;
      this.moveTo(this.x + dx, this.y + dy);
    }
  }

  private drag(down: PointerEvent): void {
    if (down.button !== 0 || !down.isPrimary) return;
    const [x, y] = [this.x, this.y];
    const gesture = new AbortController();
    const options = { signal: gesture.signal };
    const move = (event: PointerEvent) => {
      const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
      const dragging = this.frame.hasPointerCapture(down.pointerId);
      if (!event.isPrimary || (!dragging && Math.hypot(dx, dy) < DRAG_PIXELS)) return;
      // With the pointer captured, the click that ends the drag lands on the frame, not on a box.
      this.frame.setPointerCapture(down.pointerId);
      this.touched = true;
      this.moveTo(x + dx, y + dy);
    };
    window.addEventListener("pointermove", move, options);
    window.addEventListener("pointerup", () => gesture.abort(), options);
    window.addEventListener("pointercancel", () => gesture.abort(), options);
  }
}
