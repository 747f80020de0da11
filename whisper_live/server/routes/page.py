"""The page at /, and its files."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import PurePath
from string import Template

from fastapi import APIRouter, HTTPException, Response

from whisper_live.server.service import Service
from whisper_live.whisper.languages import LANGUAGE_NAMES

# By hand, since Windows' registry may call a script text/plain, which browsers refuse to run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def is_public(path: str) -> bool:
    return path == "/" or path.startswith("/page/")


def router(service: Service) -> APIRouter:
    routes = APIRouter()
    folder = files("whisper_live.server") / "page"
    assets = {file.name: file.read_bytes() for file in folder.iterdir() if PurePath(file.name).suffix in _MEDIA_TYPES}
    languages = sorted((name.title(), code) for code, name in LANGUAGE_NAMES.items())
    html = Template((folder / "index.html").read_text(encoding="utf-8")).substitute(
        languages="".join(f'<option value="{code}">{name}</option>' for name, code in languages),
        key_hidden="" if service.settings.needs_key else "hidden",
    )
    headers = {
        "Content-Security-Policy": _policy(html),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }

    @routes.api_route("/", methods=["GET", "HEAD"])
    async def page() -> Response:
        return Response(html, headers=headers, media_type="text/html")

    @routes.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], headers=headers, media_type=_MEDIA_TYPES[PurePath(name).suffix])

    return routes


def _policy(html: str) -> str:
    """The browser itself then sees to it that the page reaches no other host, and that no text becomes a script."""
    digests = (hashlib.sha256(script.encode()).digest() for script in re.findall("<script>(.*?)</script>", html, re.S))
    inline = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return f"default-src 'self'; script-src 'self' {inline}; media-src blob:; base-uri 'none'; form-action 'none'"
