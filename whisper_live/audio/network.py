"""Opening the audio track of a URL, with the certificate of every connection checked."""

import errno
import io
import re
import ssl
from contextlib import closing
from typing import BinaryIO, cast
from urllib.error import HTTPError
from urllib.parse import urlsplit

import av

from whisper_live.audio import headerless, headers
from whisper_live.audio.hls import Fetcher
from whisper_live.audio.tls import Address, Trust, Tunnel
from whisper_live.audio.track import NETWORK_TIMEOUT_S, Track
from whisper_live.errors import AudioError

_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,srt,crypto,data"
_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
"""The default port of each scheme that begins with a TLS handshake."""
_PLAYLIST_FORMATS = frozenset({"hls", "dash", "concat", "imf"})
"""These demuxers open further URLs, and do not pass the options for TLS on to them."""
_REPLAYED_SEGMENTS = 10
"""A live playlist is reopened this far before its end, so that the audio of an outage is not lost."""


class Remote:
    """One opening of a URL. Close it after its track. Its errors are AudioErrors that show `name`, never the URL."""

    def __init__(self, url: str, name: str, trust: Trust) -> None:
        self._url, self._name, self._trust = url, name, trust
        self._scheme = url.partition(":")[0].lower()
        self._fetcher: Fetcher | None = None
        self._body: io.IOBase | None = None

    @property
    def lost_audio(self) -> bool:
        """Whether a part of a playlist could not be fetched."""
        return bool(self._fetcher and self._fetcher.lost_audio)

    def open(self, number: int | None, resuming: bool) -> Track:
        try:
            try:
                return self._open(number, resuming)
            except OSError as error:
                # FFmpeg reports a refused certificate as it does an unknown host, so a handshake of our own finds out.
                doubted = error.errno == errno.EIO or isinstance(error, ssl.SSLCertVerificationError)
                if doubted and self._scheme in _TLS_PORTS and self._trust.adopt_own_certificate(self._address()):
                    return self._open(number, resuming)
                raise
        except AudioError:
            raise
        except Exception as error:
            cause = _explain(error)
        raise AudioError(f"cannot open {self._name}: {cause}")  # Unchained, since FFmpeg's error has the whole URL.

    def check(self) -> None:
        """Raise AudioError if a part of a playlist was on a server that is not trusted."""
        if self._fetcher and self._fetcher.refusal:
            raise AudioError(f"cannot read a part of {self._name}: {_explain(self._fetcher.refusal)}")

    def next_ogg_stream(self, after_byte: int) -> headers.Reader | None:
        """The chained Ogg streams that begin after this byte. FFmpeg stops where their format changes."""
        if self._scheme not in ("http", "https"):
            return None
        self._fetcher = Fetcher(self._trust.context())
        self._body = self._fetcher.open(self._url, 0, {"offset": str(after_byte)})
        return headers.next_ogg_stream(cast(BinaryIO, self._body))

    def close(self) -> None:
        if self._body:
            self._body.close()

    def _address(self) -> Address:
        parts = urlsplit(self._url)
        return parts.hostname or "", parts.port or _TLS_PORTS[self._scheme]

    def _open(self, number: int | None, resuming: bool) -> Track:
        self._fetcher = None
        options = {"protocol_whitelist": _PROTOCOLS, "rtsp_flags": "prefer_tcp", **self._trust.ffmpeg_options()}
        options["format_whitelist"] = ",".join(sorted(av.formats_available - _PLAYLIST_FORMATS))
        if self._scheme == "rtmps" and urlsplit(self._url).username:
            return self._open_rtmps_with_password(options, number)
        if self._scheme not in ("http", "https"):
            return Track(self._url, self._name, options, number)
        if (path := urlsplit(self._url).path).lower().endswith(".m3u8"):
            return self._open_playlist(number, resuming)
        demuxer, raw_options = headerless.settings(path, b"")
        try:
            return Track(self._url, self._name, options | raw_options, number, demuxer)
        except av.FFmpegError as error:
            # These mean that the content may be a playlist, or they hide a cause that the fetcher will name.
            if error.errno not in (errno.EINVAL, errno.EIO) and not isinstance(error, av.InvalidDataError):
                raise
        return self._open_playlist(number, resuming)

    def _open_playlist(self, number: int | None, resuming: bool) -> Track:
        self._fetcher = fetcher = Fetcher(self._trust.context())
        # FFmpeg can keep only its own connections open for the next request.
        options = {"protocol_whitelist": "none", "http_persistent": "0", "http_multiple": "0"}
        if resuming:
            options["live_start_index"] = str(-_REPLAYED_SEGMENTS)
        try:
            return Track(self._url, self._name, options, number, "hls", fetcher.open)
        except (av.FFmpegError, AudioError) as error:
            raise fetcher.failure or error from None

    def _open_rtmps_with_password(self, options: dict[str, str], number: int | None) -> Track:
        """FFmpeg connects anew to log in, and forgets to check that certificate. So it speaks RTMP through a tunnel."""
        parts = urlsplit(self._url)
        login, _, host = parts.netloc.rpartition("@")
        application = re.match(r"(/[^/]*(/[^/:]*(?=/))?)?", parts.path)
        options["rtmp_tcurl"] = f"rtmps://{host}{application[0] if application else ''}"
        with closing(Tunnel(self._address(), self._trust.context())) as tunnel:
            url = parts._replace(scheme="rtmp", netloc=f"{login}@127.0.0.1:{tunnel.port}").geturl()
            try:
                return Track(url, self._name, options, number)
            except av.FFmpegError as error:
                raise tunnel.failure or error from None


def _explain(error: Exception) -> str:
    """The cause of a failure, in words that hold no part of the URL."""
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = "To trust a camera's own certificate or a private authority, give it as --ca_file (ca_file in Python)"
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}). {remedy}"
    if isinstance(error, av.ExitError | TimeoutError):
        return f"no answer in {NETWORK_TIMEOUT_S:.0f} s"
    if isinstance(error, HTTPError):
        return f"the server answered with status {error.code}"
    return getattr(error, "strerror", None) or f"the URL or the server's answer is not valid ({type(error).__name__})"
