"""The chat translator, with endpoints that a test scripts, and with llama.cpp's server if LLAMA_SERVER names it."""

import asyncio
import json
import os
import subprocess
import threading
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.protocols.adapters import THANKS
from tests.servers import free_port, talk, thread_server, until
from whisper_live.enrich.translation import translate_text
from whisper_live.enrich.translators import load_translator
from whisper_live.errors import ModelError

ANSWER = '{"translation": "Bonjour."}'


def reply(content=ANSWER, finish_reason="stop", **fields):
    return 200, {"choices": [{"message": {"content": content, **fields}, "finish_reason": finish_reason}]}, {}


def error(message, status=400, **headers):
    return status, {"error": {"message": message}}, headers


@asynccontextmanager
async def endpoint(respond):
    """Gives a function that translates a sentence, and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, body, headers = respond(request)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        translator = load_translator("m", f"http://127.0.0.1:{server.server_port}/v1", "sk-secret")
        try:
            yield lambda: translate_text(translator, " Hello.", "en", "fr"), requests
        finally:
            await translator.close()
            server.shutdown()


def openai_reasoning(request):
    if "max_tokens" in request:
        return error("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if "temperature" in request:
        return error("Unsupported value: 'temperature' does not support 0 with this model.")
    if request.get("reasoning_effort") == "none":
        return error("Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
    return reply() if request["max_completion_tokens"] > 1000 else reply("", "length")


def openai_plain(request):
    return error("Unrecognized request argument: reasoning_effort") if "reasoning_effort" in request else reply()


def ollama(request):
    return reply() if request.get("reasoning_effort") == "none" else reply("", "length", reasoning="Okay, so")


def always_thinks(request):
    return reply(f"<think>Okay.</think>\n{ANSWER}") if request["max_tokens"] > 1000 else reply("<think>Ok", "length")


@pytest.mark.parametrize("respond", [openai_reasoning, openai_plain, ollama, always_thinks])
async def test_the_parameters_that_a_model_takes_are_learnt_once(respond):
    async with endpoint(respond) as (translate, requests):
        assert await asyncio.gather(translate(), translate(), translate()) == [" Bonjour."] * 3
        requests.clear()
        assert (await translate(), len(requests)) == (" Bonjour.", 1)


async def test_a_model_that_repeats_itself_gets_no_more_tokens():
    async with endpoint(lambda _: reply('{"translation": "la la la', "length")) as (translate, requests):
        with pytest.raises(ModelError, match="no complete translation"):
            await translate()
        assert len(requests) == 1


async def test_the_endpoints_message_is_passed_on_but_never_the_key(caplog):
    replies = [error("Incorrect key sk-secret", 401), error("The model `m`\ndoes not exist", 404)]
    async with endpoint(lambda _: replies.pop()) as (translate, _):
        with pytest.raises(ModelError, match="404: The model `m` does not exist"):
            await translate()
        with pytest.raises(ModelError, match="401: it refuses the server's --translation_api_key"):
            await translate()
    assert "Incorrect key ..." in caplog.text


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_waited_for_beyond_the_usual_limit(as_date, monkeypatch):
    free_at_s = int(time.time()) + 3

    def respond(_):
        wait = formatdate(free_at_s, usegmt=True) if as_date else str(free_at_s - time.time())
        return reply() if time.time() > free_at_s - 0.01 else error("Slow down", 429, Retry_After=wait)

    monkeypatch.setattr("whisper_live.enrich.translators.MAX_SILENCE_S", 1.5)
    async with endpoint(respond) as (translate, requests):
        assert (await translate(), len(requests) <= 2) == (" Bonjour.", True)


@pytest.mark.parametrize(("wait", "attempts"), [("0", 5), ("86400", 1)])
async def test_an_endpoint_that_stays_busy_is_given_up(wait, attempts):
    async with endpoint(lambda _: error("No quota", 429, Retry_After=wait)) as (translate, requests):
        with pytest.raises(ModelError, match="429: No quota"):
            await translate()
        assert len(requests) == attempts


@pytest.mark.skipif(not os.environ.get("LLAMA_SERVER"), reason="LLAMA_SERVER does not name llama.cpp's server")
async def test_with_the_server_of_llama_cpp(cache_path):
    """The model is too small to translate well. This checks that the two programs understand each other."""
    if not (model := cache_path / "tests" / "smollm2.gguf").exists():
        from tests.enrich.make_chat_model import make_chat_model

        model.parent.mkdir(parents=True, exist_ok=True)
        make_chat_model(model)
    url = f"http://127.0.0.1:{(port := free_port())}/v1"
    flags = f"--host 127.0.0.1 --port {port} --offline --threads 1 --ctx-size 512 --parallel 1 --api-key k".split()

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with subprocess.Popen([os.environ["LLAMA_SERVER"], "--model", model, *flags]) as llama:
        try:
            until(is_ready)
            with thread_server(translation_url=url, translation_api_key="k") as server_url:
                heard = await talk(server_url, THANKS.audio, translate_to="fr")
            assert heard.statuses("WARNING") == []
            [segment] = next(m["translated_segments"] for m in heard.messages if "translated_segments" in m)
            assert (segment["target_language"], bool(segment["text"].strip())) == ("fr", True)
            for key, text, cause in (
                ("wrong", " Hi.", "401"),
                ("k", " la" * 600, "400: .*context size"),
            ):
                with pytest.raises(ModelError, match=cause):
                    await translate_text(translator := load_translator(None, url, key), text, "en", "fr")
                await translator.close()
        finally:
            llama.kill()
