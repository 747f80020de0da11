"""Certificates, and media servers on loopback that present them."""

import re
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple


class Certificate(NamedTuple):
    file: Path
    context: ssl.SSLContext


def certificate(folder, name, address=None, issuer=None):
    """One for the common name `name` and the IP address `address`. It is self-signed, unless it has an issuer."""
    file, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = [*f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()]
    command += ["-addext", f"subjectAltName=IP:{address}"] if address else []
    if issuer:
        command += ["-CA", issuer.file, "-CAkey", issuer.file.with_suffix(".key")]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*command, "-keyout", key, "-out", file], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, key)
    return Certificate(file, context)


@contextmanager
def web_server(files, certificate=None, authorization=None):
    """Yields its URL and a list of the paths that were asked for.

    `files` maps a path to its bytes, or to the address that it redirects to.
    """
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if authorization and self.headers["Authorization"] != authorization:
                self.answer(401, b"", {"WWW-Authenticate": 'Basic realm="media"'})
            elif (content := files.get(self.path)) is None:
                self.answer(404, b"", {})
            elif isinstance(content, str):
                self.answer(302, b"", {"Location": content})
            elif wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
                start, last = int(wanted[1]), int(wanted[2] or len(content) - 1)
                self.answer(206, content[start : last + 1], {"Content-Range": f"bytes {start}-{last}/{len(content)}"})
            else:
                self.answer(200, content, {})

        def answer(self, status, body, headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            server.socket = certificate.context.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@contextmanager
def tls_server(talk, *certificates):
    """Yields its port. `talk` gets each connection. They are shown the certificates in turn, and then the last."""

    def serve(left):
        with suppress(OSError):
            while True:
                plain, context = listener.accept()[0], (left.pop(0) if len(left) > 1 else left[0]).context
                with plain, suppress(OSError), context.wrap_socket(plain, server_side=True) as connection:
                    talk(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[list(certificates)], daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def rtsp(audio, heard):
    """A camera's side of a connection. It appends each request to `heard`."""
    description = "v=0\r\ns=camera\r\nt=0 0\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/16000/1\r\na=control:audio\r\n"

    def talk(connection):
        with connection.makefile("rb") as requests:
            while request := b"".join(iter(lambda: requests.readline().strip(b"\r\n"), b"")).decode():
                heard.append(request)
                body, number = description * request.startswith("DESCRIBE"), re.search(r"CSeq: (\d+)", request)[1]
                head = f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\nSession: 1\r\nContent-Length: {len(body)}\r\n"
                connection.sendall(f"{head}Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n{body}".encode())
                if request.startswith("PLAY"):
                    for index, start in enumerate(range(0, len(audio), 320)):
                        packet = struct.pack(">BBHII", 0x80, 96, index, start, 1)
                        packet += (audio[start : start + 320] * 32767).astype(">i2").tobytes()
                        connection.sendall(b"$\0" + struct.pack(">H", len(packet)) + packet)
                    _hang_up(connection)
                    return

    return talk


def rtmp(audio, heard, login=False):
    """An RTMP server's side of a connection. With `login`, it first sends the client away to come back with a name."""

    def text(value):
        return struct.pack(">H", len(value)) + value.encode()

    def command(name, number, **status):
        fields = b"".join(text(key) + b"\2" + text(value) for key, value in status.items())
        result = b"\3" + fields + b"\0\0\x09" if status else b"\0" + struct.pack(">d", 1)
        return message(0x14, b"\2" + text(name) + b"\0" + struct.pack(">d", number) + b"\5" + result)

    def message(kind, body, time_ms=0):
        head = b"\3" + time_ms.to_bytes(3, "big") + len(body).to_bytes(3, "big") + bytes([kind, 1, 0, 0, 0])
        return head + b"\xc3".join(body[at : at + 128] for at in range(0, len(body), 128))

    def talk(connection):
        def wait_for(word):
            data = b""
            while word not in data.replace(b"\xc3", b""):
                if not (more := connection.recv(4096)):
                    raise ConnectionError
                data += more
            heard.append(data.replace(b"\xc3", b""))

        connection.recv(1)
        connection.sendall(b"\3" + bytes(2 * 1536))
        wait_for(b"videoFunction")
        if login and b"user=" not in heard[-1]:
            connection.sendall(command("_error", 1, description="code=403 need auth; authmod=adobe"))
            return _hang_up(connection)
        connection.sendall(command("_result", 1, code="NetConnection.Connect.Success"))
        wait_for(b"createStream")

        connection.sendall(command("_result", 2))
        wait_for(b"play")
        connection.sendall(command("onStatus", 0, code="NetStream.Play.Start"))
        for start in range(0, len(audio), 441):  # The first byte says: 16-bit PCM, mono, at 22,050 Hz.
            samples = (audio[start : start + 441] * 32767).astype("<i2").tobytes()
            connection.sendall(message(8, b"\x3a" + samples, start * 20 // 441))
        connection.sendall(command("onStatus", 0, code="NetStream.Play.Stop"))
        return _hang_up(connection)

    return talk


def _hang_up(connection):
    """Close without a reset, which would cost the client what it has not read yet."""
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(4096):
        pass
