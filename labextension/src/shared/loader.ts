/**
 * Every widget's `_esm`. It is sent once per widget, so it stays small and fetches the rest.
 * It uses only what every host has offered since anywidget 0.9: a model, an element, a clean-up.
 */
import { bridge } from "./bridge";
import { Connection, kernelOf, type Model } from "./connection";
import type { ViewContext } from "./context";
import { reviveIfLate } from "./late-model";
import { type Buffer, copyBytes, decode } from "./protocol";
import { importSource, unzip } from "./scripts";

/** Some hosts wait for a lost model for ever, in case it still comes. */
const HIDDEN_WIDGET_MS = 1500;

interface Place {
  el: HTMLElement;
  signal: AbortSignal;
}

const page = globalThis as { autogradLensSources?: Map<string, Promise<string>> };

async function modelById(near: Model, id: string): Promise<Model> {
  const model = await near.widget_manager?.get_model(id);
  if (!model) throw new Error("This page has lost a widget. Reload it, or run the cell again.");
  return model;
}

/**
 * A bundle comes from the hidden widget that holds it, which works while the kernel is busy.
 * A page that never saw that widget, as in VS Code or after a reload of Colab, asks the kernel.
 */
async function fetchBundle(model: Model, connection: Connection, name: string, id: string) {
  const hidden = modelById(model, id).then((asset) => copyBytes(asset.get("gzipped") as Buffer));
  const late = new Promise((resolve) => setTimeout(resolve, HIDDEN_WIDGET_MS));
  const gzipped = await Promise.race([hidden, late]).catch(() => undefined);
  const fromKernel = () => connection.request("view.bundle", { name, lost: id });
  const bytes = gzipped ?? (await Promise.any([hidden, fromKernel()]).catch(lastReason));
  return unzip(bytes as Uint8Array<ArrayBuffer>);
}

function lastReason({ errors }: AggregateError): never {
  throw errors.at(-1);
}

function bundleSource(model: Model, connection: Connection, name: string): Promise<string> {
  const { id, digest } = (model.get("_assets") as Record<string, Record<string, string>>)[name];
  const sources = (page.autogradLensSources ??= new Map<string, Promise<string>>());
  const fetchOwn = () => {
    const source = fetchBundle(model, connection, name, id);
    // Only a result is shared: a request is never answered if its view goes first.
    source.then(
      () => sources.set(digest, source),
      () => undefined,
    );
    return source;
  };
  return sources.get(digest) ?? fetchOwn();
}

function createContext(model: Model, place: Place, connection: Connection, detached: boolean) {
  const { signal } = place;
  const el = place.el.appendChild(document.createElement("div"));
  const context: ViewContext = {
    el,
    signal,
    fills: detached,
    extension: bridge.autogradLensExtensionV1?.({
      el,
      signal,
      detached,
      kernel: kernelOf(model)?.id,
      renderInto: (el, signal) => void render(model, { el, signal }, true),
      realPaths: (paths) => connection.request("view.real_paths", { paths }) as Promise<string[]>,
    }),
    library: (name) => bundleSource(model, connection, name),
    request: (name, params) => connection.request(name, params) as never,
    get(trait) {
      const value = model.get(trait) as { $encoded?: unknown; buffers?: Buffer[] } | null;
      const encoded = typeof value === "object" && value !== null && "$encoded" in value;
      return (encoded ? decode(value.$encoded, value.buffers) : value) as never;
    },
    set(trait, value) {
      model.set(trait, value);
      if (connection.alive) model.save_changes();
    },
    onChange: (trait, listener) => connection.listen(`change:${trait}`, () => listener()),
    async embed(reference, el, until) {
      const other = await modelById(model, reference.replace("anywidget:", ""));
      await render(other, { el, signal: AbortSignal.any([signal, until]) });
    },
    onKernelState: (listener) => connection.watch(listener),
  };
  return context;
}

async function render(model: Model, place: Place, detached = false): Promise<void> {
  // Not awaited: a host may never answer for a model, and may have no such timer either.
  reviveIfLate(model).catch(() => undefined);
  const connection = new Connection(model, place.signal);
  const context = createContext(model, place, connection, detached);
  const waiting = context.el.appendChild(document.createElement("p"));
  connection.watch((state) => {
    waiting.textContent = state === "waiting" ? "Autograd Lens is waiting for the kernel…" : "";
  });
  try {
    const source = await bundleSource(model, connection, model.get("_bundle") as string);
    const view = await importSource<{ render(context: ViewContext): unknown }>(source);
    waiting.remove();
    if (!place.signal.aborted) await view.render(context);
  } catch (error) {
    context.el.textContent = `Autograd Lens could not draw this output. ${String(error)}`;
    console.error(error);
  }
}

export default {
  render({ model, el }: { model: Model; el: HTMLElement }): () => void {
    const removed = new AbortController();
    void render(model, { el, signal: removed.signal });
    return () => removed.abort();
  },
};
