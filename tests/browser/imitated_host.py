"""Imitates VS Code and Colab in front of a real kernel, as far as their source describes them.

Each output has a frame of its own. Its widget gets only what anywidget 0.9 gives: a model and an
element. The page can lose its models, as a new editor or a reloaded Colab has.
"""

import base64
import json
import os

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from tests.browser.lab import WatchedPage

WIDGET = "application/vnd.jupyter.widget-view+json"

# VS Code's own rule for the element around a widget.
VS_CODE = """
<style>.cell-output-ipywidget-background { background: white !important; padding: 8px; }</style>
<body data-vscode-theme-kind="vscode-dark" style="background: #1f1f1f">
<div id="output" class="cell-output-ipywidget-background"></div>"""
COLAB = '<html theme="dark"><script>google = { colab: {} }</script><div id="output"></div>'

MANAGER = """async ([id, lostModelsHang]) => {
    const bytes = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
    const merge = (state, { state: changes, buffer_paths = [] }, buffers) => {
        buffer_paths.forEach((path, index) => {
            const holder = path.slice(0, -1).reduce((inner, key) => inner[key], changes);
            holder[path.at(-1)] = new DataView(bytes(buffers[index]).buffer);
        });
        return Object.keys(Object.assign(state, changes) && changes);
    };
    const models = new Map();
    const made = {};
    const widget_manager = {
        get_model: (id) => (made[id] ??= widget_manager.make_model(id)),
        async make_model(id) {
            const opening = await kernelModel(id);
            if (!opening && lostModelsHang) await new Promise(() => {});
            if (!opening) throw new Error("not found");
            const state = {}, events = new EventTarget();
            merge(state, opening.data, opening.buffers);
            const emit = (name, ...detail) =>
                events.dispatchEvent(new CustomEvent(name, { detail }));
            models.set(id, ({ data, buffers }) => data.method === "custom"
                ? emit("msg:custom", data.content, buffers.map(bytes))
                : merge(state, data, buffers).forEach((name) => emit(`change:${name}`)));
            const send = async (content) => {
                for (const reply of await kernelSend(id, content)) models.get(reply.id)?.(reply);
            };
            const on = (name, call) => events.addEventListener(name, (e) => call(...e.detail));
            const set = (name, value) => (state[name] = value);
            return { get: (name) => state[name], set, save_changes() {}, send, on, off() {},
                     widget_manager };
        },
    };
    const model = await widget_manager.get_model(id);
    const url = URL.createObjectURL(new Blob([model.get("_esm")], { type: "text/javascript" }));
    (await import(url)).default.render({ model, el: document.getElementById("output") });
}"""


class Kernel:
    """A kernel that is told of its cells as Colab tells them."""

    def __init__(self, python, home):
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager = KernelManager(connection_file=str(home / "kernel.json"))
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        self.manager.start_kernel(env=os.environ | {"IPYTHONDIR": str(home)}, cwd=home)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.models = {}
        """By id, the message that opened each widget."""

    def send(self, kind, content, metadata=None):
        """All that the kernel publishes in answer to a message."""
        message = self.client.session.msg(kind, content, metadata=metadata)
        self.client.shell_channel.send(message)
        published = []
        while True:
            reply = self.client.get_iopub_msg(timeout=120)
            if reply["parent_header"].get("msg_id") != message["msg_id"]:
                continue
            if reply["content"].get("execution_state") == "idle":
                return published
            assert reply["msg_type"] != "error", "\n".join(reply["content"]["traceback"])
            if reply["msg_type"] == "comm_open":
                self.models[reply["content"]["comm_id"]] = _for_page(reply)
            published.append(reply)

    def run(self, code, cell="cell"):
        """The data of the cell's outputs."""
        content = {"code": code, "silent": False, "allow_stdin": True}
        replies = self.send("execute_request", content, {"colab": {"cell_id": cell}})
        assert not [each for each in replies if each["content"].get("name") == "stderr"], replies
        shown = ("display_data", "execute_result")
        return [each["content"]["data"] for each in replies if each["msg_type"] in shown]

    def evaluate(self, expression):
        text = f"__import__('json').dumps(({expression}))"
        (data,) = self.run(f"__import__('IPython').display.Pretty(data={text})", "evaluate")
        return json.loads(data["text/plain"])

    def send_custom(self, model, content):
        data = {"method": "custom", "content": content}
        replies = self.send("comm_msg", {"comm_id": model, "data": data})
        return [_for_page(each) for each in replies if each["msg_type"] == "comm_msg"]

    def stop(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


def _for_page(message):
    buffers = [base64.b64encode(each).decode() for each in message["buffers"]]
    content = message["content"]
    return {"id": content["comm_id"], "data": content["data"], "buffers": buffers}


class ImitatedHost(WatchedPage):
    def __init__(self, browser, kernel, frame, *, lost_models_hang):
        super().__init__(browser, viewport={"width": 1366, "height": 768})
        self.kernel, self.frame, self.lost_models_hang = kernel, frame, lost_models_hang
        self.evaluate = kernel.evaluate
        self.requests = []
        self.page.expose_function("kernelModel", kernel.models.get)
        self.page.expose_function("kernelSend", self._send)

    def _send(self, model, content):
        self.requests.append(content["request"])
        return self.kernel.send_custom(model, content)

    def run(self, code, cell="cell"):
        """Runs a cell, and gives the frame of its widget. The page shows one at a time."""
        for data in self.kernel.run(code, cell):
            if WIDGET in data:
                self.page.set_content('<iframe style="width: 1000px; height: 720px; border: 0">')
                frame = self.page.frames[-1]
                frame.set_content(self.frame)
                frame.evaluate(MANAGER, [data[WIDGET]["model_id"], self.lost_models_hang])
                return frame.locator("#output")
        return None
