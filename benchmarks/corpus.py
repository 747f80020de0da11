"""A folder of speech with transcripts, and faster-whisper's offline reading of it.

The folder has audio files with transcripts beside them, as for `whisper-live evaluate`. Or it has .jsonl manifests in
UTF-8, whose lines have a `path`, a `text` and, if they are known, a `language` and `words` as [word, start, end]. A
line's `options` are those of its simulated session, such as {"languages": []} to detect the language.
"""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.cli.many_files import media_files
from whisper_live.client import AudioFile
from whisper_live.evaluation.references import pair, read_reference
from whisper_live.models.cache import DEFAULT_CACHE_PATH
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.runtime.cores import usable_cores


@dataclass(frozen=True)
class Recording:
    name: str
    audio: np.ndarray
    text: str
    words: list | None = None
    language: str = "en"
    options: dict = field(default_factory=dict)
    """Fields of SessionOptions with which to simulate it."""

    @property
    def set(self):
        """The subfolder that it lies in."""
        return self.name.rpartition("/")[0]


def add_arguments(parser):
    parser.add_argument("folder", type=Path, help="English speech with transcripts: see benchmarks/corpus.py")
    parser.add_argument("--prefix", default="", help="only the recordings whose path starts with this")
    parser.add_argument("--model", default="base")


def warn(message):
    print(message, file=sys.stderr)


def recordings(folder, prefix=""):
    """Those whose path starts with the prefix. Channels are mixed to one."""
    if manifests := sorted(folder.glob("*.jsonl")):
        rows = [
            json.loads(line) for file in manifests for line in file.read_text("utf-8-sig").splitlines() if line.strip()
        ]
    else:
        rows = [
            {"path": file.relative_to(folder).as_posix(), "text": " ".join(read_reference(text, warn).split())}
            for file, text in pair(media_files(folder, warn, warn), "en", warn).items()
        ]
    found = [
        Recording(
            row["path"],
            np.concatenate(list(AudioFile(folder / row["path"]))),
            row["text"],
            row.get("words"),
            (row.get("language") or "en")[:2],
            row.get("options", {}),
        )
        for row in rows
        if row["path"].startswith(prefix)
    ]
    if not found:
        raise SystemExit(f"{folder} has no audio under {prefix!r} with a transcript, beside it or in a manifest")
    return found


def ctranslate2_folder(model, compute_type="int8"):
    cache = Path(DEFAULT_CACHE_PATH)
    return converted(Checkpoint(locate(model, cache)), compute_type, cache)


def offline_model(model):
    from faster_whisper import WhisperModel

    return WhisperModel(str(ctranslate2_folder(model)), "cpu", compute_type="int8", cpu_threads=usable_cores())


def with_word_times(speech, model):
    """Where the times are not given, they are model-labelled: the words and times of an offline pass."""
    if all(recording.words is not None or not recording.text for recording in speech):
        return speech
    whisper = offline_model(model)

    def timed(recording):
        segments, _ = whisper.transcribe(recording.audio, language="en", word_timestamps=True, vad_filter=True)
        return replace(recording, words=[[word.word, word.start, word.end] for part in segments for word in part.words])

    return [recording if recording.words or not recording.text else timed(recording) for recording in speech]
