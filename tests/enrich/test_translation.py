"""Translation, with t5-small, with a made-up M2M-100, and with a chat endpoint that a test scripts."""

import asyncio
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import ctranslate2
import httpx
import pytest
import sentencepiece
import websockets

from tests.enrich.test_routes import DIGITS, upload
from tests.protocols.adapters import SENTENCE, THANKS, says, two_turns
from tests.servers import Talk, hello, talk, thread_server
from whisper_live.enrich.translation import translate_text
from whisper_live.enrich.translators import load_translator
from whisper_live.errors import ModelError


@pytest.fixture(scope="module")
def t5_folder(cache_path):
    """Converted once, and kept in the user's cache like whisper-tiny."""
    if not (folder := cache_path / "tests" / "t5-small").joinpath("tokenizer.json").exists():
        converter = ctranslate2.converters.TransformersConverter("google-t5/t5-small", copy_files=["tokenizer.json"])
        converter.convert(str(folder), quantization="int8", force=True)
    return str(folder)


def translated(heard, language):
    segments = (segment for message in heard.messages for segment in message.get("translated_segments", ()))
    return list({s["start"]: s for s in segments if s["target_language"] == language}.values())


async def test_a_model_translates_into_several_languages_and_refuses_others(t5_folder):
    with thread_server(translation_model=t5_folder) as url:
        heard = await talk(url, two_turns(), enable_translation=True, translate_to=["German", "en"])
        assert says(heard.text, f"{SENTENCE.text} {THANKS.text}")
        for language, word in ("fr", "train"), ("de", "Dank"), ("en", "station"):
            segments = translated(heard, language)
            assert [(s["start"], s["end"], s["completed"]) for s in segments] == [
                (s["start"], s["end"], True) for s in heard.finals
            ]
            assert word in "".join(segment["text"] for segment in segments)
        reply = await upload(url, THANKS.audio, {"translate_to": "fr"})
        assert ("Thank" in reply["text"], "merci" in reply["translations"]["fr"]["text"].lower()) == (True, True)

        assert "lacks English to Spanish" in (await talk(url, b"", translate_to="es")).statuses("ERROR")[0]
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            await upload(url, THANKS.audio, {"translate_to": "fr", "response_format": "srt"})


async def test_a_server_without_a_translator_says_so(server_url):
    assert "--translation_model" in (await talk(server_url, b"", translate_to="de")).statuses("ERROR")[0]


async def test_m2m100_gets_its_language_tokens_and_all_sentences_in_one_batch(tmp_path, monkeypatch):
    """The real weights are too large for a test, so this model returns its input after the target's token."""
    batches = []

    def translate_batch(sources, target_prefix, **options):
        batches.append(sources)
        return [SimpleNamespace(hypotheses=[p + s[1:]]) for s, p in zip(sources, target_prefix, strict=True)]

    text = " Mr. J. Doe is in. Is he? Yes."
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text]), model_writer=(model := io.BytesIO()), model_type="char", minloglevel=2
    )
    (tmp_path / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    (tmp_path / "model.bin").write_bytes(b"decoder/layer_3/")
    (tmp_path / "shared_vocabulary.json").write_text('["__en__", "__jv__"]')
    monkeypatch.setattr(ctranslate2, "Translator", lambda *_, **__: SimpleNamespace(translate_batch=translate_batch))
    translator = load_translator(str(tmp_path), None, None)
    assert await asyncio.gather(
        *(translate_text(translator, part, "en", "jw") for part in (" Is he? Yes.", " Mr. J. Doe."))
    ) == [" Is he? Yes.", " Mr. J. Doe."]
    assert [[(tokens[0], tokens[-1]) for tokens in batch] for batch in batches] == [[("__en__", "</s>")] * 3]
    with pytest.raises(ModelError, match="gave no translation"):
        await translate_text(translator, text, "en", "jw")
    with pytest.raises(ModelError, match="lacks German to English"):
        await translate_text(translator, " Ja.", "de", "en")
    with pytest.raises(ModelError, match="no CTranslate2 folder"):
        load_translator(str(tmp_path.parent), None, None)


async def test_small100_gets_the_targets_token_and_its_vocabulary_may_be_a_text_file(tmp_path, monkeypatch):
    """Real conversions of both shapes, with random weights."""
    import transformers

    asked = []

    def translate_batch(sources, target_prefix, **options):
        asked.append((sources[0][0], target_prefix[0]))
        return [SimpleNamespace(hypotheses=[[*target_prefix[0], "a", "</s>"]])]

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab"]), model_writer=(pieces := io.BytesIO()), model_type="char", minloglevel=2
    )
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "a", "b", "__en__", "__de__"]
    tokenizer = SimpleNamespace(bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    tokenizer.convert_ids_to_tokens = tokens.__getitem__
    loader = ctranslate2.converters.transformers.M2M100Loader()
    monkeypatch.setattr(loader, "get_vocabulary", lambda *_: tokens)
    for layers in 3, 12:
        sizes = dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 16)
        config = transformers.M2M100Config(vocab_size=len(tokens), encoder_layers=12, decoder_layers=layers, **sizes)
        spec = loader(transformers.M2M100ForConditionalGeneration(config), tokenizer)
        spec.validate()
        spec.optimize()
        (folder := tmp_path / str(layers)).mkdir()
        spec.save(str(folder))
        (folder / "shared_vocabulary.json").unlink()
        (folder / "shared_vocabulary.txt").write_text("\n".join(tokens) + "\n")
        (folder / "sentencepiece.bpe.model").write_bytes(pieces.getvalue())
        translator = load_translator(str(folder), None, None)
        translator._model = SimpleNamespace(translate_batch=translate_batch)
        assert await translate_text(translator, " b", "en", "de") == " a"
    assert asked == [("__de__", []), ("__en__", ["__de__"])]


@pytest.fixture
def endpoint():
    state = SimpleNamespace(requests=[], answering=threading.Event(), status=200, content='{"translation": "Bonjour."}')

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append((self.path, self.headers["Authorization"], body))
            state.answering.wait()
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": state.content}}]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield state
        state.answering.set()
        server.shutdown()


async def test_a_slow_or_failed_endpoint_never_touches_the_transcript(endpoint, monkeypatch):
    with thread_server(translation_url=endpoint.url, translation_model="m", translation_api_key="k") as url:
        async with websockets.connect(url) as socket:
            for message in hello(translate_to="fr", redact="numbers"), DIGITS.tobytes(), "END_OF_AUDIO":
                await socket.send(message)
            heard = await Talk().hear(socket, lambda heard: heard.finals and float(heard.finals[-1]["end"]) > 6)
            endpoint.answering.set()
            await heard.hear(socket)
        assert {segment["text"] for segment in translated(heard, "fr")} == {" Bonjour."}
        path, key, body = endpoint.requests[0]
        assert (path, key, body["model"]) == ("/v1/chat/completions", "Bearer k", "m")
        assert "[REDACTED]" in json.loads(body["messages"][1]["content"])["speech"]

        earlier = {"text": " Hi.", "start": 1.5, "end": 2, "target_language": "fr", "speaker": "Ada"}
        [late] = translated(await talk(url, b"", translate_to="fr", untranslated=[earlier], time_offset=9), "fr")
        assert (late["start"], late["text"], late["speaker"]) == ("1.500", " Bonjour.", "Ada")

        async def warning():
            heard = await talk(url, THANKS.audio, translate_to="fr")
            assert (says(heard.text, THANKS.text), translated(heard, "fr"), heard.close_code) == (True, [], 1000)
            return heard.statuses("WARNING")[0]

        endpoint.content = "Sorry, I cannot."
        assert "not translated into French: the translation endpoint's answer" in await warning()
        endpoint.status = 500
        assert "status 500" in await warning()
        endpoint.answering.clear()
        monkeypatch.setattr("whisper_live.enrich.translators.MAX_SILENCE_S", 0.1)
        assert "no answer for 0.1 s" in await warning()
