"""A real Chromium that stays on this machine, and a TLS proxy to put in front of the server."""

import asyncio
import shutil
import ssl
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from playwright.sync_api import sync_playwright

from tests.deploy.replicas.proxy import certify

INSECURE_HOST = "plain"
"""It leads to loopback, but the browser does not trust it as it does localhost."""
DISABLED_FEATURES = """WebUIOmniboxPopup WebUIOmniboxAimPopup WebUIOmniboxFullPopup PreloadTopChromeWebUI InitialWebUI
    SpareRendererForSitePerProcess AimEnabled DestroyProfileOnBrowserClose HttpsUpgrades LensOverlay MediaRouter
    HttpsFirstBalancedModeAutoEnable NetworkTimeServiceQuerying OptimizationHints PaintHolding PreconnectToSearch
    SkipListAccountsWithoutGaiaCookies"""
"""The first six start hidden pages for each window, which doubles its cost. This list replaces Playwright's own, so
the others are those of Playwright's that keep the browser off the network and its tests steady."""


def launch_options(*more_flags, full=False):
    """The headless shell takes half the CPU time, but only the `full` browser shares tabs and refuses a microphone."""
    if path := not full and shutil.which("chromium-headless-shell"):
        more_flags += ("--use-fake-ui-for-media-stream",)
    elif not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium is on PATH")
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-software-rasterizer",
        f"--disable-features={','.join(DISABLED_FEATURES.split())}",
        f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-device-for-media-stream",
        "--auto-select-tab-capture-source-by-title=Radio",
    ]
    return {"executable_path": path, "args": [*flags, *more_flags], "ignore_default_args": ["--mute-audio"]}


def launch(playwright, microphone_wav, full=False):
    options = launch_options(f"--use-file-for-fake-audio-capture={microphone_wav}%noloop", full=full)
    return closing(playwright.chromium.launch(**options))


@contextmanager
def chromium(microphone_wav):
    with sync_playwright() as playwright, launch(playwright, microphone_wav) as browser:
        yield browser


class Proxy:
    """Serves the server under https://127.0.0.1:PORT/speech, and nothing beside that."""

    def __init__(self, port, folder):
        self.port = port
        self._transports = []
        self.down = False
        certify(pem := folder / "proxy.pem")
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(pem)

    def __enter__(self):
        started = threading.Event()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            with closing(await asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=self._tls)) as server:
                self.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/speech"
                started.set()
                await self._stop.wait()

        self._thread = threading.Thread(target=asyncio.run, args=[serve()])
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def cut(self):
        """Drop every connection, and all new ones until `down` is cleared."""
        self.down = True
        for transport in self._transports:
            self._loop.call_soon_threadsafe(transport.abort)

    async def _relay(self, reader, writer):
        async def pump(source, sink):
            with closing(sink), suppress(OSError):
                while data := await source.read(2**16):
                    sink.write(data)

        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            method, path, rest = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
            if self.down or not path.startswith(b"/speech"):
                return
            path = b"/" + path.removeprefix(b"/speech").removeprefix(b"/")
            answers, server = await asyncio.open_connection("127.0.0.1", self.port)
            self._transports += writer.transport, server.transport
            server.write(b" ".join([method, path, rest.replace(b"Connection: keep-alive", b"Connection: close")]))
            await asyncio.gather(pump(reader, server), pump(answers, writer))
