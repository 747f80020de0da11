"""What a user does on the page, and a scripted server."""

import base64
import json
import re

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.servers import http_url

MARKUP = ' <img src=x onerror="document.title=1"> & --> {\\an8} 😀 stays'

FED_MICROPHONE = """window.AudioWorkletNode = class extends AudioWorkletNode {
    port = { postMessage: () => this.port.onmessage?.({ data: null }) };
    constructor(context, ...rest) {
        super(context, ...rest);
        const block = (seconds, level) => new Int16Array(seconds * context.sampleRate).fill(level);
        window.feed = (seconds, level) => this.port.onmessage({ data: block(seconds, level) });
    }
}"""
"""The microphone then gives only what the test asks for, with `feed(seconds, level)`."""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press_main(page, name):
    """The main button ignores a second press within half a second, so a click elsewhere goes first."""
    page.get_by_role("timer").click()
    button(page, name).click()


def stop(page):
    press_main(page, "Stop")
    expect(page.get_by_role("status")).to_have_text("Ready")


def clear(page):
    button(page, "Clear").click()
    expect(page.locator("#lines p")).to_have_count(0)


def transcript(page):
    return " ".join(page.locator("#lines p").all_text_contents())


def downloaded(page, form):
    with page.expect_download() as download:
        button(page, f"Download {form}").click()
    return download.value.path().read_text()


def drop(page, files):
    script = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, content] of Object.entries(files)) {
            dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
        }
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, {name: base64.b64encode(content).decode() for name, content in files.items()})


def assert_accessible(page):
    page.wait_for_function("() => !document.getAnimations().some((one) => one instanceof CSSTransition)")
    results = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert not results.violations_count, results.generate_report()


class Script:
    """Stands in for the server's WebSocket, to say what no model would. It opens the page and starts the microphone."""

    def __init__(self, page, url, may_freeze=False):
        if not may_freeze:  # On a slow machine, the page would take the gaps in a script for a frozen server.
            page.add_init_script("setInterval = () => 0")
        self._page, self._sockets, self.hellos = page, [], []
        page.route_web_socket(re.compile(""), self._connected)
        page.goto(http_url(url))
        button(page, "Start microphone").click()

    def _connected(self, socket):
        self._sockets.append(socket)
        socket.on_message(lambda data: isinstance(data, str) and "{" in data and self.hellos.append(json.loads(data)))

    def hello(self, count):
        """Wait for the handshake with this number, and return it."""
        for _ in range(3000):
            if len(self.hellos) >= count:
                break
            self._page.wait_for_timeout(20)
        return self.hellos[count - 1]

    def accept(self, count):
        hello = self.hello(count)
        self.send(message="SERVER_READY", model="tiny")
        return hello

    def send(self, **message):
        self._sockets[-1].send(json.dumps(message))

    def close(self, code):
        self._sockets[-1].close(code=code, reason="scripted")

    def finish(self):
        press_main(self._page, "Stop")
        self._page.wait_for_function("() => microphones.at(-1).readyState === 'ended'")
        self.close(1000)
        expect(self._page.get_by_role("status")).to_have_text("Ready")


def segment(text, start, end, **partial):
    return {"text": text, "start": str(start), "end": str(end), "language": "en", "completed": not partial, **partial}
