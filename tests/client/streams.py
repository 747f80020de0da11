"""An HLS origin and an RTSP camera on loopback, both of which can fail."""

import re
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.client.media import write


@contextmanager
def hls_origin(audio, folder, playlist, tls=None):
    """Serves `audio` in one-second segments. `playlist(total, fetched)` gives (how many, closed?), or None for 503."""
    options = {"hls_time": "1", "hls_list_size": "0", "hls_segment_filename": str(folder / "%d.ts")}
    write(str(folder / "whole.m3u8"), audio, "hls", "aac", options=options)
    entries = re.findall(r"#EXTINF.*\n.*\n", (folder / "whole.m3u8").read_text())
    fetched = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith(".ts"):
                body = (folder / self.path[1:]).read_bytes()
                fetched.add(self.path)
            elif state := playlist(len(entries), len(fetched)):
                lines = ["#EXTM3U\n#EXT-X-TARGETDURATION:1\n", *entries[: state[0]], "#EXT-X-ENDLIST\n" * state[1]]
                body = "".join(lines).encode()
            else:
                return self.send_error(503)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/live.m3u8"
        finally:
            server.shutdown()


_DESCRIPTION = "v=0\r\ns=camera\r\nt=0 0\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/16000/1\r\na=control:audio\r\n"


@contextmanager
def rtsp_camera(*parts, tls=None):
    """Each connection gets the next part and is then dropped. Those after the last part are dropped at once."""

    def play(connection, audio):
        requests = connection.makefile("rb")
        while request := b"".join(iter(lambda: requests.readline().strip(b"\r\n"), b"")).decode():
            body = _DESCRIPTION if request.startswith("DESCRIBE") else ""
            number = re.search(r"CSeq: (\d+)", request)[1]
            headers = f"CSeq: {number}\r\nSession: 1\r\nContent-Length: {len(body)}\r\n"
            if request.startswith("SETUP"):
                headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            connection.sendall(f"RTSP/1.0 200 OK\r\n{headers}\r\n{body}".encode())
            if request.startswith("PLAY"):
                for index, start in enumerate(range(0, len(audio), 320)):
                    packet = struct.pack(">BBHII", 0x80, 96, index, start, 1)
                    packet += (audio[start : start + 320] * 32767).astype(">i2").tobytes()
                    connection.sendall(b"$\0" + struct.pack(">H", len(packet)) + packet)
                connection.shutdown(socket.SHUT_WR)
                requests.read()

    def serve(left):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    if left:
                        with tls.wrap_socket(connection, server_side=True) if tls else connection as secured:
                            play(secured, left.pop(0))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[list(parts)], daemon=True).start()
        yield f"{'rtsps' if tls else 'rtsp'}://admin:secret@127.0.0.1:{listener.getsockname()[1]}/stream"
