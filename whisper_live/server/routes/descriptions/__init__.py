"""The API's descriptions for programs: OpenAPI at /openapi.json, and AsyncAPI at /asyncapi.json."""

import asyncio
from collections.abc import Callable
from functools import cache

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from whisper_live.protocols.fields import Message
from whisper_live.server.routes.descriptions.asyncapi import native_protocol, server_at
from whisper_live.server.routes.descriptions.openapi import http_routes
from whisper_live.server.service.service import Service

PUBLIC_PATHS = "/openapi.json", "/asyncapi.json"


def router(service: Service) -> APIRouter:
    routes = APIRouter()
    headers = {"Access-Control-Allow-Origin": "*"}  # Viewers and editors of such descriptions are web pages.

    @cache
    def built(build: Callable[[], Message]) -> Message:
        """Built at the first request and on a thread, because reading the docstrings takes a while."""
        return build()

    @routes.get("/openapi.json")
    async def openapi() -> Response:
        return JSONResponse(await asyncio.to_thread(built, http_routes), headers=headers)

    @routes.get("/asyncapi.json")
    async def asyncapi(request: Request) -> Response:
        servers = {"this": server_at(request.base_url, service.settings.needs_key)}
        return JSONResponse(await asyncio.to_thread(built, native_protocol) | {"servers": servers}, headers=headers)

    return routes
