"""Parakeet's tokens."""

import re
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from whisper_live.errors import ModelError
from whisper_live.models.parakeet.languages import identifier, scripts_of, written_with

_WORD_START = "▁"
"""SentencePiece's sign for a space."""
_CONTROL_TOKEN = re.compile(r"<.+>")


class Vocabulary:
    """Text to tokens and back."""

    def __init__(self, tokenizer_file: Path) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(tokenizer_file))
        except Exception as error:  # The library raises nothing narrower.
            raise ModelError(f"{tokenizer_file} cannot be read as a tokenizer: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.file = tokenizer_file
        self._pieces = {
            token: name.replace(_WORD_START, " ")
            for name, token in self._tokenizer.get_vocab().items()
            if not _CONTROL_TOKEN.fullmatch(name)
        }
        self.tokens_by_script: dict[str, list[int]] = {}
        for token, piece in sorted(self._pieces.items()):
            for script in scripts_of(piece):
                self.tokens_by_script.setdefault(script, []).append(token)
        self.languages = written_with(set("".join(self._pieces.values())))
        if len(self.languages) > 1:
            identifier()  # A vocabulary is read in a thread. Later, loading this would hold up every connection.

    def piece(self, token: int) -> str:
        """The token's text, with a leading space if it starts a word. Control tokens, such as `<unk>`, have none."""
        return self._pieces.get(token, "")

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, with the space before its first word."""
        return "".join(map(self.piece, tokens))

    def encode(self, text: str) -> tuple[int, ...]:
        """The tokens of a text that starts a word. Characters that the model cannot write are left out."""
        text = text.encode(errors="ignore").decode()  # JSON can carry half a surrogate pair.
        tokens = self._tokenizer.encode(text.strip(), add_special_tokens=False).ids
        return tuple(token for token in tokens if token in self._pieces)
