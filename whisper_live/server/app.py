"""The ASGI application."""

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from whisper_live.server.access import Access
from whisper_live.server.routes import deepgram, openai, page, probes, realtime, whisperlive
from whisper_live.server.service import Service


def create_app(service: Service) -> FastAPI:
    """Whoever runs it also starts, drains and closes the service."""
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    # WhisperLive's route takes every WebSocket path, so it comes last.
    for routes in (probes, page, openai, realtime, deepgram, whisperlive):
        app.include_router(routes.router(service))
    app.add_exception_handler(HTTPException, openai.no_such_route)
    app.add_middleware(Access, service, is_public=_is_public)
    if origins := service.settings.cors_origins:
        exposed = openai.WARNING_HEADER, "Retry-After"
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
        )
    return app


def _is_public(path: str) -> bool:
    return path in probes.PUBLIC_PATHS or page.is_public(path)
