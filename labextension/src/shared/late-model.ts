/**
 * anywidget gives a widget's module 2 s to load. On a busy page that can run out. The view still
 * draws then, but its model drops every message from the kernel, so no button would ever answer.
 */
import type { Model } from "./connection";

type Handler = (message: unknown) => Promise<void>;

/** The parts of ipywidgets' own model that anywidget does not hand on. */
interface WidgetModel {
  _handle_comm_msg?: Handler;
  comm?: { on_msg(handler: Handler): void; send(data: unknown, callbacks: unknown): void };
}

/** Lets the kernel's messages reach a model that anywidget has given up on. */
export async function reviveIfLate(model: Model): Promise<void> {
  const id = model.get("_own_id") as string;
  const own = (await model.widget_manager?.get_model(id)) as WidgetModel | undefined;
  if (!own?.comm || !own._handle_comm_msg) return;
  try {
    // ipywidgets ignores a message without a method.
    await own._handle_comm_msg({ content: { data: {} } });
  } catch {
    const base = Object.getPrototypeOf(Object.getPrototypeOf(own)) as Required<WidgetModel>;
    own._handle_comm_msg = base._handle_comm_msg.bind(own);
    own.comm.on_msg(own._handle_comm_msg);
    own.comm.send({ method: "request_state" }, {});
  }
}
