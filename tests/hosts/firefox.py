"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import base64
import itertools
import json
import shutil
import subprocess
import time

import websocket

from tests.browser.lab import SCREENSHOTS

SECONDS = 120


def wait_for(answer, what):
    deadline = time.monotonic() + SECONDS
    while not (found := answer()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}"
        time.sleep(0.25)
    return found


class Firefox:
    def __init__(self, home):
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        assert program, "Firefox is not installed. Run scripts/get_compat_tools.sh."
        home.mkdir()
        options = ["--headless", "--no-remote", "--remote-debugging-port=0", "--profile", home]
        self._address_file = home / "WebDriverBiDiServer.json"
        self._process = subprocess.Popen([program, *options], env={"HOME": str(home)})
        self._ids = itertools.count()

    def __enter__(self):
        try:
            file = self._address_file
            address = json.loads(wait_for(lambda: file.exists() and file.read_text(), "Firefox"))
            url = f"ws://127.0.0.1:{address['ws_port']}/session"
            self._socket = websocket.create_connection(url, SECONDS, suppress_origin=True)
            self._send("session.new", capabilities={})
            self._tab = self._send("browsingContext.create", type="tab")["context"]
            size = {"width": 1366, "height": 768}
            self._send("browsingContext.setViewport", context=self._tab, viewport=size)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._process.terminate()
        self._process.wait(30)

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv())).get("id") != number:
            pass
        assert reply["type"] == "success", reply
        return reply["result"]

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="interactive")

    def evaluate(self, expression):
        reply = self._send(
            "script.evaluate",
            expression=f"(async () => JSON.stringify((await ({expression})) ?? null))()",
            target={"context": self._tab},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def until(self, expression):
        return wait_for(lambda: self.evaluate(expression), expression)

    def click(self, selector, text=""):
        """With the real pointer, on the first such element whose text starts so."""
        found = f"""[...document.querySelectorAll({json.dumps(selector)})]
            .find((el) => el.textContent.trim().startsWith({json.dumps(text)}))"""
        self.until(f"!!{found}")
        self.evaluate(f"{found}.scrollIntoView({{ block: 'nearest' }})")
        time.sleep(0.5)
        box = self.evaluate(f"{found}.getBoundingClientRect()")
        x, y = round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)
        steps = [{"type": "pointerMove", "x": x, "y": y}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self._send("input.performActions", context=self._tab, actions=[mouse])

    def screenshot(self, name):
        picture = self._send("browsingContext.captureScreenshot", context=self._tab)["data"]
        SCREENSHOTS.mkdir(exist_ok=True)
        (SCREENSHOTS / f"{name}.png").write_bytes(base64.b64decode(picture))
