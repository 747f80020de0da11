"""Health, readiness and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from whisper_live import __version__
from whisper_live.server.metrics import PRODUCT, exposition, visible_to
from whisper_live.server.service.service import Service
from whisper_live.server.settings import Key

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
    async def metrics(request: Request) -> Response:
        return await metrics_response(service, request.scope["api_key"])

    return routes


async def metrics_response(service: Service, reader: Key | None) -> Response:
    """The whole server's metrics, as far as the holder of this key may see them."""
    families = visible_to(reader, await service.collect_metrics())
    return Response(exposition(families), media_type=CONTENT_TYPE_LATEST)
