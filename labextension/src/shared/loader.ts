/** Every widget's `_esm`. It is sent once per widget, so it stays small and fetches the rest. */
import { bridge } from "./bridge";
import { Connection, type Model } from "./connection";
import type { ViewContext } from "./context";
import { type Buffer, copyBytes, decode } from "./protocol";
import { importSource, unzip } from "./scripts";

interface Host {
  getModel(reference: string): Promise<Model>;
  getWidget(reference: string): Promise<{ render(place: Pick<Props, "el" | "signal">): unknown }>;
}

interface Props {
  model: Model;
  el: HTMLElement;
  signal: AbortSignal;
  host: Host;
}

const page = globalThis as { autogradLensSources?: Map<string, Promise<string>> };

async function assetSource({ model, host }: Props, name: string): Promise<string> {
  const asset = await host.getModel((model.get("_assets") as Record<string, string>)[name]);
  const sources = (page.autogradLensSources ??= new Map<string, Promise<string>>());
  const digest = asset.get("digest") as string;
  let source = sources.get(digest);
  if (!source) {
    source = unzip(copyBytes(asset.get("gzipped") as Buffer));
    sources.set(digest, source);
  }
  return source;
}

function createContext(props: Props, detached: boolean): ViewContext {
  const { model, signal } = props;
  const connection = new Connection(model, signal);
  const el = props.el.appendChild(document.createElement("div"));
  const renderInto = (other: HTMLElement, otherSignal: AbortSignal) =>
    void render({ ...props, el: other, signal: otherSignal }, true);
  const kernel = model.widget_manager?.kernel?.id;
  return {
    el,
    signal,
    fills: detached,
    extension: bridge.autogradLensExtensionV1?.({ el, signal, kernel, detached, renderInto }),
    library: (name) => assetSource(props, name),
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
    async embed(reference, target, until) {
      const widget = await props.host.getWidget(reference);
      await widget.render({ el: target, signal: AbortSignal.any([signal, until]) });
    },
    onKernelState: (listener) => connection.watch(listener),
  };
}

async function render(props: Props, detached = false): Promise<void> {
  const context = createContext(props, detached);
  try {
    const source = await assetSource(props, props.model.get("_bundle") as string);
    const view = await importSource<{ render(context: ViewContext): unknown }>(source);
    if (!props.signal.aborted) await view.render(context);
  } catch (error) {
    context.el.textContent = `Autograd Lens could not draw this output. ${String(error)}`;
    console.error(error);
  }
}

export default { render: (props: Props) => render(props) };
