"""Fetching the parts of an HLS stream for FFmpeg, which would check none of their certificates."""

import base64
import io
import re
import ssl
import urllib.request
from http.client import HTTPException, HTTPResponse
from string import punctuation
from typing import cast
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

import av

from whisper_live.audio.track import NETWORK_TIMEOUT_S

_ATTEMPTS = 4
"""How often a segment is asked for before it is skipped."""
_MAX_PLAYLIST_BYTES = 2**26
_MAX_ENCRYPTED_BYTES = 2**28
"""An encrypted segment is held in memory whole."""
_ADDRESSES = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=[:,]URI=")[^"]+', re.MULTILINE)
"""Where a playlist names another file: on a line of its own, or in a tag."""
_FAILURES = OSError, HTTPException, ValueError, av.FFmpegError


class Fetcher:
    """Opens http, https and data URLs, and no others. `open` is an `io_open` callback for PyAV."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self.failure: Exception | None = None
        """Why the latest file that could not be fetched failed."""
        self.lost_audio = False
        """Whether any of those files was a segment or a key. A playlist that fails may be a variant of no interest."""
        self.refusal: ssl.SSLCertVerificationError | None = None
        """Set at the first certificate that is not trusted. Nothing is fetched after that."""
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = urllib.request.OpenerDirector()
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=context),
            urllib.request.DataHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPDigestAuthHandler(self._passwords),
            urllib.request.HTTPBasicAuthHandler(self._passwords),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def open(self, url: str, _flags: int, options: dict[str, str]) -> io.IOBase:
        """The content of a URL, or an empty file if it cannot be had. PyAV would end the stream at an exception."""
        for attempts_left in reversed(range(0 if self.refusal else _ATTEMPTS)):
            try:
                return self._content(url, options)
            except _FAILURES as error:
                failure = error.reason if type(error) is URLError and isinstance(error.reason, OSError) else error
            if isinstance(failure, HTTPError):
                failure.close()
            if isinstance(failure, ssl.SSLCertVerificationError):
                self.refusal = failure
            if self.refusal or isinstance(failure, TimeoutError) or not attempts_left:
                self.failure, self.lost_audio = failure, self.lost_audio or ".m3u8" not in url
                break
        return io.BytesIO()

    def _content(self, url: str, options: dict[str, str]) -> io.IOBase:
        plain_url = re.sub(r"^crypto[+:]", "", url)
        response = self._request(plain_url, int(options.get("offset", 0)), int(options.get("end_offset", 0)))
        if plain_url != url:
            with response:
                return io.BytesIO(_decrypted(response.read(_MAX_ENCRYPTED_BYTES), options["key"], options["iv"]))
        if (head := response.read(len(b"#EXTM3U"))) != b"#EXTM3U":
            return _Body(head, response, self)
        with response:
            text = (head + response.read(_MAX_PLAYLIST_BYTES)).decode(errors="replace")
        # FFmpeg does not learn of a redirect, and would look for the segments beside the first address.
        return io.BytesIO(_ADDRESSES.sub(lambda found: urljoin(response.url, found[0]), text).encode())

    def _request(self, url: str, start_byte: int, end_byte: int) -> HTTPResponse:
        if (parts := urlsplit(url)).username is not None:
            user, password = parts.username, parts.password
            parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
            origin = f"{parts.scheme}://{parts.netloc}"
            self._passwords.add_password(None, origin, unquote(user), unquote(password or ""))
            url = parts.geturl()
        headers = {"User-Agent": "whisper-live", "Accept": "*/*"}
        if start_byte or end_byte:
            headers["Range"] = f"bytes={start_byte}-{end_byte - 1 if end_byte else ''}"
        request = urllib.request.Request(quote(url, safe=punctuation), headers=headers)
        response = cast(HTTPResponse, self._opener.open(request, timeout=NETWORK_TIMEOUT_S))
        if start_byte and response.status == 200:  # The server knows no ranges, and sends the file from its start.
            for left in range(start_byte, 0, -io.DEFAULT_BUFFER_SIZE):
                response.read(min(left, io.DEFAULT_BUFFER_SIZE))
        return response


class _Body(io.RawIOBase):
    """A response that is read while it arrives. If its connection breaks, it ends there and tells its fetcher."""

    def __init__(self, head: bytes, response: HTTPResponse, fetcher: Fetcher) -> None:
        self._head, self._response, self._fetcher = head, response, fetcher

    def readable(self) -> bool:
        return True

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        try:
            if not (data := data or self._response.read1(size)) and getattr(self._response, "length", None):
                raise ConnectionResetError("the connection ended before the file did")
        except _FAILURES as error:
            self._fetcher.failure, self._fetcher.lost_audio = error, True
        return data

    def close(self) -> None:
        self._response.close()


def _decrypted(data: bytes, key: str, iv: str) -> bytes:
    """Undo HLS's AES-128, which FFmpeg has and Python's library lacks. The key and the vector are in hexadecimal."""
    url, options = f"crypto+data:a/b;base64,{base64.b64encode(data).decode()}", {"key": key, "iv": iv}
    with av.open(url, "r", format="data", container_options=options) as container:
        return b"".join(map(bytes, container.demux()))
