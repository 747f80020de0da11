"""Whisper's tokens."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from tokenizers import Tokenizer

from whisper_live.errors import ModelError
from whisper_live.recognition.languages import LANGUAGE_NAMES

MAX_POSITIONS = 448
"""The length of the decoder's context."""

_ENGLISH_ONLY_END = 50256

# Whisper learnt speaker tags and sound descriptions from subtitles. Without these tokens it cannot write them.
_MARKUP = """" # ( ) * + / : ; < = > @ [ \\ ] ^ _ ` { | } ~ 「 」 『 』 << >> <<< >>> -- --- -( -[ (' (" (( )) ((( )))
[[ ]] {{ }} ♪♪ ♪♪♪"""
_NOTES = "♩♪♫♬♭♮♯"
_WORD_START = re.compile(r"(?= \w)")
_CACHED_TEXTS, _CACHED_WORDS = 2048, 8192


class Vocabulary:
    """Text to tokens and back, and the ids of the special tokens."""

    def __init__(self, tokenizer_file: Path) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(tokenizer_file))
        except Exception as error:  # The library raises nothing narrower.
            raise ModelError(f"{tokenizer_file} cannot be read as a tokenizer: {error}") from error
        # A user who types a special token's name means the text.
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.file = tokenizer_file
        self.end = self._special("endoftext")
        self.start = self._special("startoftranscript")
        self.previous = self._special("startofprev")
        self.translate = self._special("translate")
        self.transcribe = self._special("transcribe")
        self.no_timestamps = self._special("notimestamps")
        self.no_speech = self.no_timestamps - 1
        self.multilingual = self.end != _ENGLISH_ONLY_END
        ids = {code: self._tokenizer.token_to_id(f"<|{code}|>") for code in LANGUAGE_NAMES} if self.multilingual else {}
        self.language_tokens: dict[str, int] = {code: token for code, token in ids.items() if token is not None}
        self.language_codes = {token: code for code, token in self.language_tokens.items()}
        # From one request to the next, a session's prompt stays the same, and its prefix changes by a word or two.
        self.encode = lru_cache(maxsize=_CACHED_TEXTS)(self._encode)
        self._word_tokens = lru_cache(maxsize=_CACHED_WORDS)(self._tokenize)
        self.suppressed_first = (*self.encode(" "), self.end)

    def suppressed(self, vocabulary_size: int) -> tuple[int, ...]:
        """The tokens that are never chosen: markup, and every special token but the end."""
        spellings = [self.encode(space + mark) for mark in _MARKUP.split() for space in ("", " ")]
        markup = {tokens[0] for tokens in spellings if len(tokens) == 1}
        markup |= {self.encode(space + note)[0] for note in _NOTES for space in ("", " ")}
        markup |= {self.encode(" -")[0], self.encode(" '")[0]}
        return (*sorted(markup), *range(self.end + 1, vocabulary_size))

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, with U+FFFD for the bytes of an unfinished character."""
        return str(self._tokenizer.decode([token for token in tokens if token < self.end]))

    def names(self, vocabulary_size: int) -> list[str]:
        """Every token's name, in order. Older tokenizer files leave out the timestamps."""
        known = [self._tokenizer.id_to_token(token) for token in range(vocabulary_size)]
        zero = self.no_timestamps + 1
        return [f"<|{(token - zero) * 0.02:.2f}|>" if name is None else name for token, name in enumerate(known)]

    def _encode(self, text: str) -> tuple[int, ...]:
        """No token reaches across the start of a word, so each word is encoded by itself."""
        return tuple(chain.from_iterable(map(self._word_tokens, _WORD_START.split(text))))

    def _tokenize(self, text: str) -> tuple[int, ...]:
        text = text.encode(errors="ignore").decode()  # JSON can carry half a surrogate pair.
        return tuple(token for token in self._tokenizer.encode(text, add_special_tokens=False).ids if token < self.end)

    def _special(self, name: str) -> int:
        token = self._tokenizer.token_to_id(f"<|{name}|>")
        if token is None:
            raise ModelError(f"{self.file} is not a Whisper tokenizer: it has no <|{name}|> token")
        return int(token)
