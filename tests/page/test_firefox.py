"""The page's main uses in Firefox. Playwright cannot drive a stock Firefox, so this speaks WebDriver BiDi itself."""

import base64
import itertools
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from tests.page.browser import Proxy
from tests.protocols.adapters import SENTENCE, port_of, says
from tests.servers import until
from tests.support import sample

PREFERENCES = {
    "network.dns.disabled": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "media.autoplay.default": 0,
    "media.cubeb.force_mock_context": True,  # Without a sound device, an AudioContext never starts.
}
# Firefox's own fake microphone gives only a tone.
SPEAK = """navigator.mediaDevices.getUserMedia = async () => {
    const context = new AudioContext();
    const buffer = await context.decodeAudioData(Uint8Array.from(atob("%s"), (c) => c.charCodeAt(0)).buffer);
    const [source, sink] = [new AudioBufferSourceNode(context, { buffer }), context.createMediaStreamDestination()];
    source.connect(sink);
    source.start();
    return sink.stream;
}, null"""


class Tab:
    def __init__(self, call, url):
        self._call, self._context = call, call("browsingContext.create", type="tab")["context"]
        self.open(url)

    def call(self, method, **parameters):
        return self._call(method, context=self._context, **parameters)

    def open(self, url):
        self.call("browsingContext.navigate", url=url, wait="complete")

    def run(self, script):
        options = {"target": {"context": self._context}, "awaitPromise": True, "userActivation": True}
        answer = self._call("script.evaluate", expression=script, **options)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"]

    def text(self, selector):
        return self.run(f"document.querySelector('{selector}')?.textContent ?? ''")["value"]

    def wait_for(self, selector, text):
        deadline = time.monotonic() + 60
        while text not in (shown := self.text(selector)):
            assert time.monotonic() < deadline, (selector, shown, self.text("#state"), self.text("#notice"))
            time.sleep(0.1)

    def click(self, selector):
        self.run(f"document.querySelector('{selector}').click()")


@contextmanager
def firefox(profile):
    """Yield a function that sends Firefox a command, and returns its result."""
    if not (path := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("no Firefox is on PATH")
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    command, log = (
        [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"],
        profile / "log",
    )
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            until(lambda: "listening on" in log.read_text())
            with connect(re.search(r"listening on (\S+)", log.read_text())[1] + "/session", max_size=None) as socket:
                ids = itertools.count()

                def call(method, **parameters):
                    socket.send(json.dumps({"id": next(ids), "method": method, "params": parameters}))
                    answer = json.loads(socket.recv())
                    assert answer["type"] == "success", answer
                    return answer["result"]

                call("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
                yield call
        finally:
            process.terminate()


@pytest.mark.skipif(not os.environ.get("WHISPER_LIVE_TEST_FIREFOX"), reason="slow: set WHISPER_LIVE_TEST_FIREFOX=1")
def test_microphone_outage_audience_reload_and_file(server_url, tmp_path):
    with firefox(tmp_path) as call, Proxy(port_of(server_url), tmp_path) as proxy:
        tab, story = Tab(call, proxy.url + "/"), sample("story")
        tab.click("#share")
        tab.wait_for("#share", "Sharing")
        viewer = Tab(call, tab.run("link.value")["value"])
        tab.call("browsingContext.activate")
        tab.click("#sharing .close")
        tab.run(SPEAK % base64.b64encode(story.path.read_bytes()).decode())
        tab.click("#main")
        tab.wait_for("#lines", "river")
        proxy.cut()
        tab.wait_for("#state", "Reconnecting")
        proxy.down = False
        tab.wait_for("#lines", "come from")
        tab.click("#main")
        tab.wait_for("#state", "Ready")
        viewer.wait_for("#lines", "come from")
        assert says(viewer.text("#lines"), story.text)

        shown = tab.text("#lines")
        tab.open(proxy.url + "/")
        tab.wait_for("#lines", shown)
        tab.run("confirm = () => true, null")
        chooser = {"sharedId": tab.run("file")["sharedId"]}
        tab.call("input.setFiles", element=chooser, files=[str(SENTENCE.path)])
        tab.wait_for("#lines", "station")
        tab.run("document.querySelector('#lines span:nth-child(3)').click(), player.pause()")
        tab.wait_for(".playing", tab.text("#lines span:nth-child(3)"))
        assert tab.text("#notice").strip() == ""
