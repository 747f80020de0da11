"""Who gets which model, and how many copies there are."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import websockets

from tests.servers import Talk, hello, metric, talk, thread_server, until
from tests.support import sample, words
from whisper_live.models.names import STOCK_MODELS

SENTENCE = sample("sentence")


@asynccontextmanager
async def sessions(url, *models):
    """Open sessions, and the name of the model that each got."""
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(websockets.connect(url)) for _ in models]
        for connection, model in zip(connections, models, strict=True):
            await connection.send(hello(model=model))
        yield [(await Talk().hear(each, lambda heard: heard.messages)).messages[0]["model"] for each in connections]


async def becomes(url, name, value):
    await asyncio.to_thread(until, lambda: metric(url, name) == value)


async def test_clients_share_one_copy(server_url):
    async with sessions(server_url, None, "tiny", "openai/whisper-tiny") as names:
        assert (names, metric(server_url, "models_loaded")) == (["tiny"] * 3, 1)


async def test_without_single_model_each_has_its_own_until_it_leaves():
    with thread_server(single_model=False) as url:
        assert metric(url, "models_loaded") == 0
        async with sessions(url, None, None):
            assert metric(url, "models_loaded") == 2
            assert words((await talk(url, SENTENCE.audio)).text) == words(SENTENCE.text)
        await becomes(url, "models_loaded", 0)


async def test_sixteen_clients_cause_one_load_and_the_model_leaves_after_them(backend, variants):
    with thread_server(allow_model=tuple(variants.values()), model_idle_s=0.1) as url:
        async with sessions(url, *[variants["a"]] * 16, variants["same"]) as names:
            assert names == [variants["a"]] * 16 + [variants["same"]]
            assert (backend.loads, metric(url, "models_loaded")) == (["tiny", variants["a"]], 2)
        await becomes(url, "models_loaded", 1)


async def test_past_the_cap_a_client_gets_the_default_and_a_warning(backend, variants):
    with thread_server(allow_model=tuple(variants.values()), max_models=2) as url:
        async with sessions(url, variants["a"]):
            heard = await talk(url, b"", model=variants["b"])
    assert heard.messages[0]["model"] == "tiny"
    assert "limit of 2 loaded models" in heard.statuses("WARNING")[0]


async def test_a_client_may_name_a_stock_model_but_no_path_or_id_that_is_not_listed(backend, variants, monkeypatch):
    monkeypatch.setitem(STOCK_MODELS, "small", "openai/whisper-tiny")
    with thread_server(model=None, default_model=variants["a"], allow_model=(variants["b"] + "-gone",)) as url:
        async with sessions(url, "small") as names:
            assert names == ["small"]
        for model in (variants["b"], "openai/whisper-base", "../..", variants["b"] + "-gone"):
            heard = await talk(url, b"", model=model)
            assert (heard.messages[0]["model"], len(heard.statuses("WARNING"))) == (variants["a"], 1)
    assert backend.loads == [variants["a"], "small"]


async def test_the_servers_language_is_for_clients_that_name_none(backend, tiny_vocabulary, monkeypatch):
    monkeypatch.setattr(backend, "languages", frozenset({"en", "de", "fr"}))
    with thread_server(language=("de",)) as url:
        for asked, used in [(None, "de"), ("fr", "fr")]:
            await talk(url, SENTENCE.audio, language=asked)
            assert backend.jobs[-1].languages == (tiny_vocabulary.language_tokens[used],)
