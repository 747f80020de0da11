"""The speaker's page at /, the scripts and styles of both pages, and the JavaScript client."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import PurePath
from string import Template

from fastapi import APIRouter, HTTPException, Response

from whisper_live.recognition.languages import CHINESE_TAGS, LANGUAGE_NAMES, language_name
from whisper_live.server.service.service import Service
from whisper_live.transcripts import breaks

# The types are listed here because Windows' registry may call a script text/plain, which browsers refuse to run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache", "Referrer-Policy": "same-origin"}


def is_public(path: str) -> bool:
    return path in ("/", "/client.js") or path.startswith(("/page/", "/watch/"))


def router(service: Service) -> APIRouter:
    routes = APIRouter()
    folder = files("whisper_live.server") / "page"
    assets = {file.name: file.read_bytes() for file in folder.iterdir() if PurePath(file.name).suffix in _MEDIA_TYPES}
    assets["break-words.js"] = f"export default {json.dumps(breaks.tables())};\n".encode()
    client_module = _client_module()
    html = Template(read_page("index.html")).substitute(
        languages=language_options([*LANGUAGE_NAMES, *CHINESE_TAGS]),
        key_hidden="" if service.settings.needs_key else "hidden",
    )

    @routes.api_route("/", methods=["GET", "HEAD"])
    async def page() -> Response:
        return html_response(html)

    @routes.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], headers=_HEADERS, media_type=_MEDIA_TYPES[PurePath(name).suffix])

    @routes.get("/client.js")
    async def client() -> Response:
        """Any site may import it. Whether that site may then connect is decided at the WebSocket."""
        headers = _HEADERS | {"Access-Control-Allow-Origin": "*"}
        return Response(client_module, headers=headers, media_type=_MEDIA_TYPES[".js"])

    return routes


def _client_module() -> str:
    """Join the files of the JavaScript client into one module, so that it can be saved or imported on its own."""
    folder = files("whisper_live") / "client" / "js"
    names = re.findall(r'from "\./(.*)";', (folder / "index.js").read_text(encoding="utf-8"))
    source = "\n".join((folder / name).read_text(encoding="utf-8") for name in names)
    return re.sub(r"(?m)^import .*\n", "", source)


def language_options(codes: Iterable[str]) -> str:
    names = sorted((language_name(code), code) for code in codes)
    return "".join(f'<option value="{code}">{name}</option>' for name, code in names)


def read_page(name: str) -> str:
    return (files("whisper_live.server") / "page" / name).read_text(encoding="utf-8")


def html_response(html: str, may_be_framed: bool = False) -> Response:
    """Another site that frames a page could trick the user into pressing its buttons, so that is off by default."""
    policy = _policy(html) + ("" if may_be_framed else "; frame-ancestors 'self'")
    return Response(html, headers=_HEADERS | {"Content-Security-Policy": policy}, media_type="text/html")


def _policy(html: str) -> str:
    """Return a policy under which the page can reach no other host, and can run no script but its own."""
    digests = (hashlib.sha256(script.encode()).digest() for script in re.findall("<script>(.*?)</script>", html, re.S))
    inline = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return f"default-src 'self'; script-src 'self' {inline}; media-src blob:; base-uri 'none'; form-action 'none'"
