"""A server without a model, for injecting faults. Each second of audio is one word: the value of its samples."""

import json
import threading
from contextlib import contextmanager, suppress
from socket import SHUT_RDWR

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

READY = {"message": "SERVER_READY", "backend": "faster_whisper", "runtime": "scripted", "model": "none"}


def counting(seconds):
    return np.repeat(np.arange(seconds, dtype=np.int16), 16_000)


def counted(seconds):
    return [(f" {second}", second, second + 1) for second in range(seconds)]


def say(socket, **message):
    socket.send(json.dumps({"uid": "", **message}))


def segment(text, start, end, completed=True, **more):
    return {"text": text, "start": f"{start:.3f}", "end": f"{end:.3f}", "completed": completed, **more}


def cut(socket):
    """Drop the link once the client has read all that was said. A reset would otherwise take some of that with it."""
    socket.ping().wait(10)
    socket.socket.shutdown(SHUT_RDWR)


def translate(socket, final, language):
    if language != "ro":  # This one always fails.
        say(socket, translated_segments=[final | {"text": final["text"] + language, "target_language": language}])


def health(socket, request):
    ours = {"status": "ok", "product": "whisper-live-server", "version": "0.0"}
    return socket.respond(200, json.dumps(ours)) if request.path == "/health" else None


def count(socket, handshake, words=None, then=cut):
    """Stay a second behind, as a real server does. After `words` finals, or at the end marker, do `then`."""
    say(socket, **READY, redact=handshake.get("redact"))
    for final in handshake.get("untranslated", ()):
        translate(socket, final, final["target_language"])
    position, held, finals = round(handshake.get("time_offset", 0)), b"", []
    for data in socket:
        ended = data == b"END_OF_AUDIO"
        held += b"" if ended else data
        while len(held) >= (32_000 if ended else 64_000) and len(finals) != words:
            text = "".join(f" {value}" for value in np.unique(np.frombuffer(held[:32_000], np.int16)))
            finals.append(segment(text, position, position + 1, language="en"))
            position, held = position + 1, held[32_000:]
            say(socket, segments=finals[-1:], final_until=f"{position:.3f}")
            for language in handshake["translate_to"] or ["fr"] * handshake.get("enable_translation", False):
                translate(socket, finals[-1], language)
            if held:
                partial = segment(" guess", position, position + 1, False, settled=2)
                say(socket, segments=[finals[-1], partial], final_until=f"{position:.3f}")
        if ended or len(finals) == words:
            return socket.close() if words is None else then(socket)
    return None


def refuse(status, message, code):
    def script(socket, _):
        say(socket, status=status, message=message)
        socket.close(code)

    return script


@contextmanager
def scripted(*scripts, port=0, **settings):
    """Each connection gets the next script, and the last is repeated. Yields the URL and the handshakes so far."""
    handshakes = []

    def handle(socket):
        with suppress(ConnectionClosed):
            handshakes.append(json.loads(socket.recv()) | {"request": socket.request})
            scripts[min(len(handshakes), len(scripts)) - 1](socket, handshakes[-1])

    settings = {"max_queue": None, "close_timeout": 1, "process_request": health, **settings}
    with serve(handle, "127.0.0.1", port, **settings) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", handshakes
