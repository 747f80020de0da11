"""OpenAI's list of models, at /v1/models."""

import json

from fastapi import APIRouter, Response

from whisper_live.protocols import openai
from whisper_live.protocols.fields import Message
from whisper_live.server.service.service import Service


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    def names() -> list[str]:
        return list(filter(None, [*service.models.offered, "whisper-1"]))

    def counted(message: Message, status: int = 200) -> Response:
        service.metrics.rest_requests.labels("models", status).inc()
        return Response(json.dumps(message), status, media_type="application/json")

    @routes.get("/v1/models")
    async def models() -> Response:
        return counted({"object": "list", "data": [_model(name) for name in names()]})

    @routes.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        if name in names():
            return counted(_model(name))
        return counted(openai.error(f"This server offers no model {name!r:.80}", 404, "model", "model_not_found"), 404)

    return routes


def _model(name: str) -> Message:
    return {"id": name, "object": "model", "created": 0, "owned_by": "whisper-live"}
