"""What lies between a speaker and the readers: a server that restarts, links that fail, and a translator."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.interruptions.speech import VoiceDetector
from tests.servers import thread_server

TRANSLATION_S = 0.3
"""This is long enough for an interruption to meet a translation that is under way."""


class Server:
    """A real server in a thread. After a restart it has another port, and remembers nothing."""

    _starting = threading.Lock()
    """Servers start one at a time, so that each can tell which voice detector is its own."""

    def __init__(self, **settings):
        self._settings, self._running = settings, ExitStack()
        self.port = self.voice_detector = None

    async def start(self):
        await asyncio.to_thread(self._start)

    async def stop(self):
        await asyncio.to_thread(self._running.close)
        self.port = None

    def _start(self):
        with self._starting:
            url = self._running.enter_context(thread_server(**self._settings))
            self.port, self.voice_detector = int(url.rpartition(":")[2]), VoiceDetector.newest


class Link:
    """A TCP relay to the server, on a port that stays the same."""

    def __init__(self, server):
        self._server, self._connections, self._half_open = server, set(), set()
        self.up, self.down = asyncio.Event(), asyncio.Event()
        """While one of these is clear, no byte passes towards the server, or away from it."""
        self._refuses = self.has_answered = False
        self.restore()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()
        self.forget()
        self.restore()

    def cut(self, tell_server=True):
        """Drop all connections with their bytes in flight, and refuse new ones until `restore`."""
        self._refuses = True
        for client, server in self._connections:
            client.transport.abort()
            self._half_open.add(server)
        if tell_server:
            self.forget()

    def forget(self):
        """Let the server learn at last that the connections which were cut are gone."""
        while self._half_open:
            self._half_open.pop().transport.abort()

    def restore(self):
        self._refuses = False
        self.up.set()
        self.down.set()

    async def _relay(self, from_client, client):
        async def pump(source, sink, gate):
            with suppress(OSError):
                while data := await source.read(2**16):
                    await gate.wait()
                    if not (sink.is_closing() or sink in self._half_open):
                        sink.write(data)
                        self.has_answered |= sink is client
            if sink not in self._half_open:
                sink.close()

        with closing(client), suppress(OSError, asyncio.CancelledError):
            if self._refuses or not self._server.port:
                return
            from_server, server = await asyncio.open_connection("127.0.0.1", self._server.port)
            self._connections.add((client, server))
            await asyncio.gather(pump(from_client, server, self.up), pump(from_server, client, self.down))
            self._connections.remove((client, server))


@contextmanager
def chat_endpoint():
    """Yield the URL of a translator that puts each sentence in quotation marks, so that its words stay readable."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            translation = "«" + json.loads(request["messages"][-1]["content"])["speech"] + "»"
            message = {"content": json.dumps({"translation": translation})}
            body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
            time.sleep(TRANSLATION_S)
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Endpoint(ThreadingHTTPServer):
        request_queue_size = 128

    with Endpoint(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
