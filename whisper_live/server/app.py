"""The ASGI application."""

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from whisper_live.server.access import Access
from whisper_live.server.routes import probes, whisperlive
from whisper_live.server.service import Service


def create_app(service: Service) -> FastAPI:
    """Whoever runs it also starts, drains and closes the service."""
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    # WhisperLive's route takes every WebSocket path, so it comes last.
    for routes in (probes, whisperlive):
        app.include_router(routes.router(service))
    app.add_middleware(Access, service, is_public=_is_public)
    if origins := service.settings.cors_origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    return app


def _is_public(path: str) -> bool:
    return path in probes.PUBLIC_PATHS
