"""Runs the application on uvicorn, from binding its ports to draining its sessions."""

import asyncio
import gc
import importlib
import ipaddress
import logging
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, contextmanager, nullcontext, suppress
from functools import partial

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from whisper_live import __version__
from whisper_live.errors import OptionError
from whisper_live.protocols.handshake import MAX_HANDSHAKE_BYTES
from whisper_live.runtime.process import POLL_S, raise_file_limit
from whisper_live.server.access.keys import read_keys
from whisper_live.server.app import create_app
from whisper_live.server.hosting.keepalive import KEY_CHECK_S, SERVER_CHECK_S, ImpatientHttp, PatientWebSocket
from whisper_live.server.metrics import PRODUCT
from whisper_live.server.routes.probes import metrics_response
from whisper_live.server.service.service import Service
from whisper_live.server.settings import Key, ServerSettings

logger = logging.getLogger(__name__)

MAX_FRAME_BYTES = MAX_HANDSHAKE_BYTES
"""The handshake is the largest message, because it can hold recordings of known speakers."""
PING_INTERVAL_S = 10.0
"""The time between two pings of a WebSocket, and the wait for each pong."""


class WebServer(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(_configure(create_app(service), service))
        self._service = service
        service.on_crowded = self._check_peers

    async def run_service(
        self, sockets: list[socket.socket], should_stop: Callable[[], bool], on_ready: Callable[[], None]
    ) -> None:
        """Start the service, serve until told to stop, then drain it. Probes are answered while the model loads."""
        service, wyoming = self._service, AsyncExitStack()
        await wyoming.enter_async_context(_wyoming(service))
        serving = asyncio.create_task(self.serve(sockets))
        starting = asyncio.create_task(service.start())

        async def wait_for(task: asyncio.Task[None]) -> None:
            while not (task.done() or serving.done() or should_stop() or service.engines.failure):
                await asyncio.wait([task], timeout=POLL_S)

        try:
            await wait_for(starting)
            if starting.done():
                starting.result()
                if threading.current_thread() is threading.main_thread():
                    gc.freeze()  # A full collection over all that has been imported stalls every stream for 0.1 s.
                on_ready()
                await wait_for(serving)
        finally:
            starting.cancel()
            await service.drain()
            await wyoming.aclose()
            self.should_exit = True
            await serving
            await service.close()
        if service.engines.failure:
            raise service.engines.failure

    def _check_peers(self, key_name: str | None) -> None:
        for connection in self.server_state.connections:
            if isinstance(connection, PatientWebSocket) and key_name in (None, connection.key_name):
                connection.check_peer(KEY_CHECK_S if key_name else SERVER_CHECK_S)

    async def adopt(self, connection: socket.socket) -> None:
        """Serve a connection that another process has accepted."""
        protocol_class: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        new_protocol = partial(protocol_class, config=self.config, server_state=self.server_state, app_state={})
        with suppress(OSError):  # The client has left, or its TLS handshake failed.
            await asyncio.get_running_loop().connect_accepted_socket(new_protocol, connection, ssl=self.config.ssl)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would close the sockets before the sessions are flushed.


def serve(
    settings: ServerSettings,
    stop: threading.Event | None = None,
    on_ready: Callable[[str], None] | None = None,
    reloads_keys: bool = False,
) -> None:
    """Serve in this process until `stop` is set or, in the main thread, until SIGTERM or SIGINT.

    `on_ready` is called with the server's URL. With `reloads_keys`, SIGHUP makes it read the key files again.
    """
    stop = stop or threading.Event()
    new_loop = importlib.import_module("uvloop").new_event_loop if sys.platform != "win32" else None

    def announce() -> None:
        url = announce_ready(settings, sockets[0])
        if on_ready:
            on_ready(url)

    async def run() -> None:
        service = Service(settings)
        if reloads_keys:
            reload_keys_on_sighup(settings, service.admissions.set_keys)
        await WebServer(service).run_service(sockets, stop.is_set, announce)

    with listening(settings) as sockets, asyncio.Runner(loop_factory=new_loop) as runner, stop_on_signals(stop):
        runner.run(run())


@contextmanager
def listening(settings: ServerSettings) -> Iterator[list[socket.socket]]:
    """A listening socket for each HTTP port, the main one first."""
    with ExitStack() as stack:
        ports = dict.fromkeys([settings.port, *filter(None, (settings.rest_port, settings.metrics_port))])
        sockets = [stack.enter_context(_bind(settings.host, port)) for port in ports]
        logger.info("Starting %s %s", PRODUCT, __version__)
        raise_file_limit()
        warn_if_open(sockets[0].getsockname()[0], settings.needs_key)
        yield sockets


def announce_ready(settings: ServerSettings, listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    url = f"{'wss' if settings.ssl_certfile else 'ws'}://{f'[{address}]' if ':' in address else address}:{port}"
    logger.info("Ready on %s", url)
    return url


def _wyoming(service: Service) -> AbstractAsyncContextManager[None]:
    if not (port := service.settings.wyoming_port):
        return nullcontext()
    try:
        from whisper_live.server.transports.wyoming import wyoming_server
    except ImportError as error:
        raise OptionError("--wyoming_port needs the wyoming extra: pip install '.[wyoming]'") from error
    settings = service.settings
    # Wyoming has no keys, so following --host would let the network past those of the other protocols.
    host = settings.wyoming_host or ("127.0.0.1" if settings.authenticates else settings.host)
    return wyoming_server(service, host, port)


def warn_if_open(address: str, needs_key: bool) -> None:
    if not needs_key and not ipaddress.ip_address(address).is_loopback:
        logger.warning(
            "Listening on %s with no key: anybody who can reach this machine can use it. "
            "Set WHISPER_LIVE_API_KEY or --api_key_file",
            address,
        )


def _configure(app: ASGIApp, service: Service) -> uvicorn.Config:
    settings = service.settings
    # Below this level uvicorn logs each WebSocket's URL, which may hold the key.
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    config = uvicorn.Config(
        _only_metrics_on_their_port(app, service),
        http=ImpatientHttp,
        ws=PatientWebSocket,
        ws_max_size=MAX_FRAME_BYTES,
        ws_ping_interval=PING_INTERVAL_S,
        ws_ping_timeout=PING_INTERVAL_S,
        ws_per_message_deflate=False,  # Audio does not compress, and each connection would keep its own tables.
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise OptionError(
            f"--ssl_certfile and --ssl_keyfile must name a PEM certificate and its key: {error}"
        ) from error
    return config


def _only_metrics_on_their_port(app: ASGIApp, service: Service) -> ASGIApp:
    """Serve nothing else on --metrics_port, which is often open to more of the network than the main port."""
    settings = service.settings
    if settings.metrics_port in (None, settings.port, settings.rest_port):
        return app

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["server"][1] != settings.metrics_port:
            await app(scope, receive, send)
        elif scope["type"] != "http" or scope["path"] not in ("/", "/metrics"):
            await PlainTextResponse("This port only serves /metrics", 404)(scope, receive, send)
        elif settings.open_metrics_port:
            await (await metrics_response(service, None))(scope, receive, send)
        else:
            await app({**scope, "path": "/metrics"}, receive, send)

    return guarded


def _bind(host: str, port: int) -> socket.socket:
    try:
        # If a name has several addresses, prefer IPv4, which is what most clients try.
        family, *_, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=host == "::")
    except (OSError, OverflowError, UnicodeError) as error:
        raise OptionError(
            f"Cannot listen on {host} port {port}: {error}. Choose another with --host or --port"
        ) from error


def reload_keys_on_sighup(settings: ServerSettings, use: Callable[[tuple[Key, ...]], None]) -> None:
    def reload() -> None:
        try:
            keys = read_keys(settings)
        except OptionError as error:
            logger.error("The API keys stay as they were: %s", error)
        else:
            use(keys)
            logger.info("Reloaded the API keys: %s", ", ".join(key.name for key in keys) or "there are none")

    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)


@contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    def handle(number: int, frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
