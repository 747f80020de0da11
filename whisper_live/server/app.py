"""The ASGI application, and the table of protocols that it serves."""

from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.routing import Route

from whisper_live.errors import OptionError
from whisper_live.protocols.base import Protocol
from whisper_live.protocols.deepgram import Deepgram
from whisper_live.protocols.deepgram_flux import Flux
from whisper_live.protocols.deepgram_prerecorded import DeepgramPrerecorded
from whisper_live.protocols.fields import redaction_kinds
from whisper_live.protocols.openai import MODEL_HEADER, WARNING_HEADER, Transcriptions, Translations
from whisper_live.protocols.realtime import Realtime
from whisper_live.protocols.vosk import Vosk
from whisper_live.protocols.whisperlive import WhisperLive
from whisper_live.server.access.middleware import Access, error_response
from whisper_live.server.routes import descriptions, models, page, probes, watch
from whisper_live.server.service.service import Service
from whisper_live.server.transports.sockets import serve_socket
from whisper_live.server.transports.uploads import UploadRoute

SOCKETS: dict[str, type[Protocol]] = {
    "/v1/realtime": Realtime,
    "/v1/listen": Deepgram,
    "/v2/listen": Flux,
    "/vosk": Vosk,
    "/{path:path}": WhisperLive,  # This matches every path, so it must be last.
}
UPLOADS: dict[str, type[Protocol]] = {
    "/v1/audio/transcriptions": Transcriptions,
    "/v1/audio/translations": Translations,
    "/v1/listen": DeepgramPrerecorded,
}


def create_app(service: Service) -> FastAPI:
    """Build the application. The caller starts, drains and closes the service."""
    try:
        redaction_kinds(service.settings.redact)
    except OptionError as error:
        raise OptionError(f"--redact: {error}") from None
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    for routes in (probes, page, watch, models, descriptions):
        app.include_router(routes.router(service))
    for path, protocol in UPLOADS.items():
        app.router.routes.append(Route(path, UploadRoute(service, protocol, path.rpartition("/")[2]), methods=["POST"]))
    for path, protocol in SOCKETS.items():
        app.router.add_websocket_route(path, partial(serve_socket, service, protocol))
    app.add_exception_handler(HTTPException, _no_such_route)
    app.add_middleware(
        Access,
        service.settings,
        service.metrics,
        service.coordinator,
        valid_keys=lambda: service.admissions.keys,
        is_public=lambda path: path in probes.PUBLIC_PATHS + descriptions.PUBLIC_PATHS or page.is_public(path),
    )
    if origins := service.settings.cors_origins:
        exposed = WARNING_HEADER, MODEL_HEADER, "Retry-After"
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
        )
    return app


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(error.status_code, f"{error.detail}: {request.method} {request.url.path:.200}", error.headers)
