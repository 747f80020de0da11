"""Health, readiness and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from whisper_live import __version__
from whisper_live.server.metrics import PRODUCT, exposition
from whisper_live.server.service import Service

PUBLIC_PATHS = "/health", "/ready"


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": "ok", "product": PRODUCT, "version": __version__})

    @routes.api_route("/ready", methods=["GET", "HEAD"])
    async def ready() -> Response:
        return JSONResponse({"ready": service.ready}, 200 if service.ready else 503)

    @routes.get("/metrics")
    async def metrics() -> Response:
        return Response(exposition(await service.collect_metrics()), media_type=CONTENT_TYPE_LATEST)

    return routes
