/** Graphviz layout. All views share one worker, which takes one graph at a time. */
import type { Page } from "./context";
import type { LayoutReply } from "./graphviz-worker";
import { scriptUrl } from "./scripts";

let url: string | undefined;
let worker: Worker | undefined;
let queue: Promise<unknown> = Promise.resolve();

/** The SVG text for a DOT graph. Errors are fit to show; a time-out is named `LayoutTimeout`. */
export function layOut(page: Pick<Page, "library">, dot: string, seconds = 15): Promise<string> {
  const layout = queue.then(async () => {
    url ??= scriptUrl(await page.library("graphviz"));
    return runIn((worker ??= new Worker(url)), dot, seconds);
  });
  queue = layout.catch(() => {
    // After a time-out it is still busy, and after an error its memory may be corrupt.
    worker?.terminate();
    worker = undefined;
  });
  return layout;
}

function runIn(thread: Worker, dot: string, seconds: number): Promise<string> {
  let timer: number;
  return new Promise<string>((resolve, reject) => {
    const fail = (why: string, name = "Error") =>
      reject(Object.assign(new Error(`Graphviz could not lay out the graph: ${why}`), { name }));
    timer = window.setTimeout(
      () => fail(`it took over ${seconds} s. Close some groups.`, "LayoutTimeout"),
      seconds * 1000,
    );
    thread.onerror = (event) => fail(event.message);
    thread.onmessage = ({ data }: MessageEvent<LayoutReply>) =>
      "svg" in data ? resolve(data.svg) : fail(data.error);
    thread.postMessage(dot);
  }).finally(() => clearTimeout(timer));
}

const DRAWING = new Set(
  "svg g title path polygon polyline ellipse rect text tspan defs linearGradient radialGradient stop".split(
    " ",
  ),
);

/** Parses Graphviz's SVG and keeps only the drawing: DOT may come from somebody else's file. */
export function parseSvg(text: string): SVGSVGElement {
  const svg = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
  if (!(svg instanceof SVGSVGElement) || svg.querySelector("parsererror")) {
    throw new Error("Graphviz drew a picture that cannot be read.");
  }
  for (const element of [svg, ...svg.querySelectorAll("*")]) {
    if (element.localName === "a") element.replaceWith(...element.childNodes);
    else if (!DRAWING.has(element.localName)) element.remove();
    for (const { name, value } of [...element.attributes]) {
      if (/^on|href$|^style$/i.test(name) || /url\((?!#)/i.test(value)) {
        element.removeAttribute(name);
      }
    }
  }
  return document.importNode(svg, true);
}
