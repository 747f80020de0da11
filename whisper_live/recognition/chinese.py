"""Writes Chinese in the script that was asked for. Whisper has one token for the language, and mixes the scripts."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from opencc import OpenCC

_CONVERSIONS = {"zh-CN": "t2s", "zh-TW": "s2tw", "zh-HK": "s2hk"}
"""OpenCC's conversion for each tag of `languages.CHINESE_TAGS`. These change characters, and never the wording."""


def in_script(text: str, tag: str | None) -> str:
    """Chinese `text` in the script of a `language_tag`. A tag that names no script leaves the text as it is."""
    return _converter(_CONVERSIONS[tag]).convert(text) if tag in _CONVERSIONS else text


def pieces_in_script(pieces: Sequence[str], tag: str | None) -> list[str]:
    """Convert consecutive pieces of a text together, since a character's form depends on its neighbours."""
    whole = in_script("".join(pieces), tag)
    cuts = [0, *accumulate(map(len, pieces))]
    if len(whole) != cuts[-1]:
        return [in_script(piece, tag) for piece in pieces]
    return [whole[start:end] for start, end in pairwise(cuts)]


@cache
def _converter(name: str) -> OpenCC:
    return OpenCC(name)
