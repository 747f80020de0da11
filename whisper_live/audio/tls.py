"""Which certificates a network source may present, whether FFmpeg or Python connects to it."""

import os
import re
import select
import socket
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from whisper_live.audio.track import NETWORK_TIMEOUT_S
from whisper_live.errors import AudioError

Address: TypeAlias = tuple[str, int]

_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_RELAYED_BYTES = 2**16
"""The most that a tunnel reads at once. It exceeds a TLS record, so none is ever left half read."""


class Trust:
    """The authorities in `ca_file`, or else in SSL_CERT_FILE or the system's store.

    A server whose own certificate is in that file is trusted under any name, since a camera's rarely has its address.
    """

    def __init__(self, verify: bool, ca_file: str | os.PathLike[str] | None) -> None:
        if ca_file is not None and not verify:
            raise AudioError("ca_file has no effect while verify_tls is off: give only one of them")
        self._verify = verify
        self._file = ssl.get_default_verify_paths().cafile if ca_file is None else os.fspath(ca_file)
        self._own_certificate: bytes | None = None
        self._own_name: str | None = None
        if ca_file is not None:
            try:
                self.context()
            except OSError as error:
                cause = "it has no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
                raise AudioError(f"cannot use {self._file} as ca_file: {cause}") from None

    def ffmpeg_options(self) -> dict[str, str]:
        options = {"tls_verify": str(int(self._verify)), "ca_file": self._file, "verifyhost": self._own_name}
        return {key: value for key, value in options.items() if value}

    def context(self) -> ssl.SSLContext:
        if self._own_certificate:
            context = ssl.create_default_context(cadata=self._own_certificate)
        else:
            context = ssl.create_default_context(cafile=self._file)
        # A listed certificate need not be a root, and a device's lacks the extensions that the strict mode demands.
        context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        context.check_hostname = self._verify and not self._own_certificate
        context.verify_mode = ssl.CERT_REQUIRED if self._verify else ssl.CERT_NONE
        return context

    def adopt_own_certificate(self, address: Address) -> bool:
        """If the server presents a certificate that is itself in the file, trust that alone from now on, and say so.

        Raises ssl.SSLCertVerificationError if the server is not trusted. Nothing is sent but the handshake.
        """
        if not self._verify or self._own_certificate:
            return False
        context = self.context()
        context.check_hostname = False
        with _connect(address, context) as connection:
            certificate, fields = connection.getpeercert(binary_form=True), connection.getpeercert()
        listed = _PEM_CERTIFICATE.findall(Path(self._file).read_text("latin-1")) if self._file else []
        if certificate not in [ssl.PEM_cert_to_DER_cert(one) for one in listed]:
            _connect(address, self.context()).close()  # This checks the name too.
            return False
        self._own_certificate, self._own_name = certificate, _name_in(fields)
        return True


def _name_in(fields: "ssl._PeerCertRetDictType | None") -> str | None:
    """A host name that a certificate is valid for."""
    alternative, subject = (fields or {}).get("subjectAltName", ()), (fields or {}).get("subject", ())
    names = [pair[1] for pair in alternative if pair[0] in ("DNS", "IP Address")]
    names += [pair[1] for part in subject for pair in part if pair[0] == "commonName"]
    return str(names[0]).replace("*", "any") if names else None


def _connect(address: Address, context: ssl.SSLContext) -> ssl.SSLSocket:
    with socket.create_connection(address, NETWORK_TIMEOUT_S) as plain:
        return context.wrap_socket(plain, server_hostname=address[0])


class Tunnel:
    """A port on loopback that relays each plain connection to `address` over checked TLS. Close it after use."""

    def __init__(self, address: Address, context: ssl.SSLContext) -> None:
        self.failure: OSError | None = None
        """Why the server could not be reached, the last time that it could not."""
        self._address, self._context = address, context
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(NETWORK_TIMEOUT_S)  # Closing a socket does not wake a thread that waits on it.
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="tls tunnel", daemon=True).start()

    def close(self) -> None:
        """Accept no more connections. Those that are open go on until one of their ends closes."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        with near:
            try:
                far = _connect(self._address, self._context)
            except OSError as error:
                self.failure = error
                return
            with far, suppress(OSError):
                while True:
                    source = select.select([near, far], [], [])[0][0]
                    source.setblocking(False)  # What has arrived may be TLS's own message, with no data.
                    with suppress(ssl.SSLWantReadError):
                        if not (data := source.recv(_RELAYED_BYTES)):
                            return
                        target = far if source is near else near
                        target.setblocking(True)
                        target.sendall(data)
