"""What every translator offers, and the one that runs a CTranslate2 model in this process."""

import asyncio
import json
import mmap
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import httpx2

from whisper_live.errors import ModelError
from whisper_live.recognition.languages import LANGUAGE_NAMES
from whisper_live.runtime.cores import usable_cores

_BATCH_SENTENCES = 16
_T5_PAIRS = ("en", "de"), ("en", "fr"), ("en", "ro")
"""Asked for any other language, T5 answers in German without a sign of failure."""
_M2M_CODES = {"jw": "jv"}
"""Where M2M-100's code for a language differs from Whisper's."""
_FOURTH_DECODER_LAYER = b"decoder/layer_3/"
"""SMaLL-100 has M2M-100's vocabulary and files. What tells it apart is that its decoder has only three layers."""
MAX_SILENCE_S = 30.0
"""Sentences are given up when the translator has answered none for this long."""
_MAX_OVERTAKEN = 32
"""A sentence counts as lost once this many that were sent after it have been answered."""


class SilentTranslatorError(ModelError):
    """The translator has stopped answering."""


class Watchdog:
    """Limits the wait for a translator, but not the time that a sentence spends behind others in its queue."""

    def __init__(self) -> None:
        self._renewals: dict[asyncio.Timeout, int] = {}
        """For each waiting sentence, how many more answers to others may restart its time."""
        self._paused_until_s = 0.0

    async def wait_for(self, translation: Awaitable[str]) -> str:
        try:
            async with asyncio.timeout_at(self._deadline_s()) as timeout:
                self._renewals[timeout] = len(self._renewals) + _MAX_OVERTAKEN
                try:
                    text = await translation
                finally:
                    del self._renewals[timeout]
        except TimeoutError:
            raise SilentTranslatorError(f"the translator gave no answer for {MAX_SILENCE_S:g} s") from None
        self._renew(cost=1)
        return text

    def pause(self, seconds: float) -> None:
        """Do not count a wait that the translator has asked for."""
        self._paused_until_s = max(self._paused_until_s, asyncio.get_running_loop().time() + seconds)
        self._renew(cost=0)

    def _renew(self, cost: int) -> None:
        for timeout, left in self._renewals.items():
            if left and not timeout.expired():
                self._renewals[timeout] -= cost
                timeout.reschedule(self._deadline_s())

    def _deadline_s(self) -> float:
        return max(asyncio.get_running_loop().time(), self._paused_until_s) + MAX_SILENCE_S


class Translator(ABC):
    """One is shared by all connections of a process. Languages are Whisper's codes."""

    @cached_property
    def watchdog(self) -> Watchdog:
        return Watchdog()

    def supports(self, source: str, target: str) -> bool:
        return True

    @abstractmethod
    async def translate(self, sentence: str, source: str, target: str) -> str:
        """Translate one sentence of a supported pair, or raise ModelError."""

    @abstractmethod
    async def close(self) -> None: ...


def load_translator(model: str | None, url: str | None, api_key: str | None) -> Translator | None:
    """The translator that the operator's settings name, if any. This blocks while a model is downloaded and loaded."""
    if url:
        from whisper_live.enrich.chat_translator import ChatTranslator  # It imports this module.

        return ChatTranslator(url, model, api_key)
    return LocalTranslator(_model_folder(model)) if model else None


class _Job(NamedTuple):
    tokens: list[str]
    prefix: list[str]
    """The tokens that the output is forced to begin with."""
    result: asyncio.Future[str]


class LocalTranslator(Translator):
    """M2M-100, SMaLL-100 or T5. Sentences that come while the model is busy, from any connection, form one batch."""

    def __init__(self, folder: Path) -> None:
        import ctranslate2

        self._encode: Callable[[str], list[str]]
        self._decode: Callable[[list[str]], str]
        try:
            vocabulary = _vocabulary(folder)
            marks = {code: f"__{_M2M_CODES.get(code, code)}__" for code in LANGUAGE_NAMES}
            self._language_tokens = {code: mark for code, mark in marks.items() if mark in vocabulary}
            """Empty for T5."""
            if self._language_tokens:
                from sentencepiece import SentencePieceProcessor

                pieces = SentencePieceProcessor(str(folder / "sentencepiece.bpe.model"))
                self._encode, self._decode = pieces.encode_as_pieces, pieces.decode_pieces
                self._is_small100 = not _has_bytes(folder / "model.bin", _FOURTH_DECODER_LAYER)
            elif "<extra_id_0>" in vocabulary:
                from tokenizers import Tokenizer

                tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
                self._encode = lambda text: tokenizer.encode(text, add_special_tokens=False).tokens
                ids = tokenizer.get_vocab()
                self._decode = lambda tokens: tokenizer.decode([ids[token] for token in tokens])
            else:
                raise ValueError("its vocabulary is that of another kind of model")
            threads = min(4, max(1, usable_cores() // 4))  # Most cores are left to the speech.
            self._model = ctranslate2.Translator(str(folder), compute_type="int8", intra_threads=threads)
        except Exception as error:  # The tokenizers library raises a bare Exception.
            raise ModelError(
                f"--translation_model {folder} is no CTranslate2 folder of M2M-100, SMaLL-100 or T5: {error}"
            ) from error
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="translator")
        self._waiting: list[_Job] = []
        self._running: asyncio.Task[None] | None = None

    def supports(self, source: str, target: str) -> bool:
        if self._language_tokens:
            return source in self._language_tokens and target in self._language_tokens
        return (source, target) in _T5_PAIRS

    async def translate(self, sentence: str, source: str, target: str) -> str:
        if (marks := self._language_tokens) and self._is_small100:
            tokens, prefix = [marks[target], *self._encode(sentence)], []
        elif marks:
            tokens, prefix = [marks[source], *self._encode(sentence)], [marks[target]]
        else:
            tokens, prefix = self._encode(f"translate English to {LANGUAGE_NAMES[target].title()}: {sentence}"), []
        self._waiting.append(job := _Job([*tokens, "</s>"], prefix, asyncio.get_running_loop().create_future()))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return await job.result

    async def close(self) -> None:
        self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        while waiting := [job for job in self._waiting if not job.result.done()]:
            batch, self._waiting = waiting[:_BATCH_SENTENCES], waiting[_BATCH_SENTENCES:]
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._translate_batch, batch)
            except Exception as error:
                results = [ModelError(f"the translation model failed: {error}") for _ in batch]
            for job, result in zip(batch, results, strict=True):
                if not job.result.done():
                    job.result.set_result(result) if isinstance(result, str) else job.result.set_exception(result)

    def _translate_batch(self, batch: list[_Job]) -> list[str | ModelError]:
        results = self._model.translate_batch(
            [job.tokens for job in batch],
            target_prefix=[job.prefix for job in batch],
            beam_size=2,
            max_decoding_length=3 * max(len(job.tokens) for job in batch) + 16,
            return_end_token=True,
        )
        outputs = [result.hypotheses[0][len(job.prefix) :] for job, result in zip(batch, results, strict=True)]
        return [
            self._decode(tokens[:-1]) if tokens[-1:] == ["</s>"] else ModelError("the translation model did not stop")
            for tokens in outputs
        ]


def _vocabulary(folder: Path) -> set[str]:
    """Conversions by early versions of CTranslate2 have a text file, with a token on each line."""
    if (lines := folder / "shared_vocabulary.txt").exists():
        return set(lines.read_text("utf-8").split("\n"))
    return set(json.loads((folder / "shared_vocabulary.json").read_bytes()))


def _has_bytes(file: Path, wanted: bytes) -> bool:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(wanted) >= 0


def _model_folder(model: str) -> Path:
    """A local folder, or the download of a Hub id, which may end in `@REVISION`."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    name, _, revision = model.partition("@")
    files = ["model.bin", "*.json", "*.model", "shared_vocabulary.txt"]
    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=files))
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise ModelError(f"--translation_model {model} is no folder, and cannot be downloaded: {error}") from error
