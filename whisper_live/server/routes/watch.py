"""The routes of a broadcast's link. They need no API key, because the link itself is the secret."""

import io
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from string import Template

import segno
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from whisper_live.recognition.languages import LANGUAGE_NAMES
from whisper_live.server.broadcast.broadcasts import Broadcast, link_id
from whisper_live.server.routes.page import html_response, language_options, read_page
from whisper_live.server.service.service import Service

MAX_VIEWERS_OF_ONE_BROADCAST = 1000
"""For each front end."""
MAX_VIEWERS = 4000
"""Of all broadcasts together, for each front end."""
_MAX_URL_CHARACTERS = 300


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/watch/{id}")
    broadcasts, html = service.broadcasts, Template(read_page("watch.html"))

    def languages() -> list[str]:
        """Return the languages that the translator has together with English, in either direction."""
        if (translator := service.translator) is None:
            return []
        return [code for code in LANGUAGE_NAMES if translator.supports("en", code) or translator.supports(code, "en")]

    def find(id: str) -> Broadcast:
        if broadcasts.is_revoked(id):
            raise HTTPException(410, "This broadcast's link was revoked")
        if (broadcast := broadcasts.by_id.get(id)) is None:
            raise HTTPException(404, "This broadcast is unknown, or has ended")
        return broadcast

    @routes.get("")
    async def page() -> Response:
        """The page is served for any id, so that it can wait for a speaker who has yet to reconnect."""
        codes = languages()
        content = html.substitute(languages=language_options(codes), languages_hidden="" if codes else "hidden")
        return html_response(content, may_be_framed=True)  # It can only read, and streaming tools embed the overlay.

    @routes.get("/events")
    async def events(id: str, request: Request, language: str = "") -> Response:
        broadcast, last_id = find(id), 0
        viewers = sum(one.viewers for one in broadcasts.by_id.values())
        if broadcasts.closed or broadcast.viewers >= MAX_VIEWERS_OF_ONE_BROADCAST or viewers >= MAX_VIEWERS:
            cause = "The server is shutting down" if broadcasts.closed else "The limit on viewers is reached"
            raise HTTPException(503, cause, {"Retry-After": "5"})
        after = request.headers.get("last-event-id") or request.query_params.get("after", "")
        with suppress(ValueError):
            last_id = broadcast.next_id() - 1 if after == "now" else min(max(0, int(after)), 2**53)
        # The first event gets this id, so that the viewer knows where to continue after an outage.
        # Without one, a viewer of a translation would be taken for a newcomer, and get only the last few finals.
        opening = f"id: {max(last_id, 1)}\n".encode() if after == "now" or (language and not last_id) else b""
        if not language:
            return _EventStream(broadcast, opening, broadcast.events(last_id))
        if (translator := service.broadcast_translator) is None or language not in languages():
            raise HTTPException(400, f"This server cannot translate into {language!r:.20}")
        if not translator.has_room(broadcast, language):
            raise HTTPException(503, "The limit on this broadcast's languages is reached", {"Retry-After": "60"})
        return _EventStream(broadcast, opening, translator.events(id, broadcast, language, last_id))

    @routes.get("/qr.svg")
    async def qr_code(id: str, url: str = "") -> Response:
        """The caller gives the link, since behind a proxy only the caller knows its public form."""
        find(id)
        if not (url.endswith(f"/watch/{id}") and len(url) <= _MAX_URL_CHARACTERS):
            raise HTTPException(400, f"url must be this broadcast's link, in at most {_MAX_URL_CHARACTERS} characters")
        segno.make_qr(url, error="m", mask=2).save(image := io.BytesIO(), "svg", light="white", omitsize=True)
        return Response(image.getvalue(), media_type="image/svg+xml")

    @routes.delete("")
    async def revoke(id: str, request: Request) -> Response:
        """An unknown link is revoked too, because its speaker may be about to resume after a restart."""
        _check_key(id, request)
        broadcasts.update(id, "revoked")
        return Response(status_code=204)

    @routes.delete("/text")
    async def clear(id: str, request: Request) -> Response:
        _check_key(id, request)
        broadcasts.clear(id)
        return Response(status_code=204)

    return routes


def _check_key(id: str, request: Request) -> None:
    key = request.headers.get("authorization", "").partition(" ")[2].strip()
    if not secrets.compare_digest(link_id(key).encode(), id.encode()):
        raise HTTPException(403, "This needs the speaker's key, as 'Authorization: Bearer BROADCAST_KEY'")


class _EventStream(StreamingResponse):
    """Counts as a viewer for as long as it is being sent."""

    def __init__(self, broadcast: Broadcast, opening: bytes, events: AsyncIterator[bytes]) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            yield opening + await anext(events)
            async for piece in events:
                yield piece

        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no", "Access-Control-Allow-Origin": "*"}
        super().__init__(pieces(), headers=headers, media_type="text/event-stream")
        self._broadcast = broadcast

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._broadcast.viewers += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._broadcast.viewers -= 1
