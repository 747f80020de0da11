"""Reads SRT and WebVTT files, and joins their cues into sentences, which can be cut anew or translated."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from whisper_live.recognition.text import is_unspaced
from whisper_live.transcripts.breaks import SENTENCE_END, Piece, break_costs, guess_language, spread
from whisper_live.transcripts.decoding import decode_text
from whisper_live.transcripts.segments import Segment, Word, printable

_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:[,.](\d{1,3}))?"
_TIMES_LINE = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(\s.*)?")
_LIKE_TIMES_LINE = re.compile(r"\s*-?\d+:\d+\S*\s*[-\u2013\u2014\u2192>]+\s*\d+:\d+[:,.]|.*\d\s*-->|\s*-->")
_VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
"""The start of a block that is no cue."""
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
_TAG = re.compile(r"</?(?:[biuscv]|font|lang|ruby|rt)(?:[.\s][^>]*)?>|<[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE)
_FORMATTING = re.compile(r"<(?:[bius]>|font\s|c\.)|\{\\", re.IGNORECASE)
_NUMBERED_LABEL = re.compile(r"((?:Channel \d{1,2}(?:, [^:]{1,40})?|Speaker \d+)):\s+")
"""Only these are taken for names in SRT, where "Ada: yes" cannot be told from "Note: yes"."""
_NEW_TURN = re.compile(r"[-\u2013\u2014](?!\d)|>>|[\[(♪]|(?:[^\W\d]+ ?){1,2}:\s")
"""The start of a line that does not continue a sentence: a dash, a sound, a song or a name."""
_LONGEST_PAUSE_SECONDS = 1.5
"""Cues that lie further apart are not of one sentence."""
_LONGEST_SENTENCE_SECONDS = 30.0
"""Text without punctuation is joined up to this length."""
_SLIGHT_OVERLAP_SECONDS = 0.25
"""Cues that overlap for longer are meant to be shown together."""
_SCRIPTS = {"ja": "[\u3041-\u30ff]", "ko": "[\uac00-\ud7a3]", "zh": "[\u4e00-\u9fff]", "th": "[\u0e01-\u0e5b]",
            "he": "[\u05d0-\u05ea]", "el": "[\u03b1-\u03c9]"}  # fmt: skip
"""Languages that their letters give away. Japanese has Chinese characters too, so it comes first."""
_LEAST_SCRIPT_SHARE = 0.15
"""The share of all characters that must be of such a script."""


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def read_subtitles(content: bytes, warn: Callable[[str], None]) -> list[Segment]:
    """Return the sentences of either format, each with the language that the whole text seems to be in, if any.

    A cue's time is shared among its words by their width. Raises ValueError, which names the line at fault.
    """
    turns = read_turns(decode_text(content, warn), warn)
    language = _language("".join(turn.text for turn in turns))
    return [replace(sentence, language=language) for sentence in _sentences(turns, language or "en")]


def read_turns(text: str, warn: Callable[[str], None]) -> list[Segment]:
    """Return the text of each cue in time order, divided where its speaker changes. Raises ValueError."""
    is_vtt = text.lstrip().startswith("WEBVTT")
    cues = sorted(_cues(text.split("\n"), is_vtt, warn), key=lambda cue: cue.start)
    if any(_FORMATTING.search(line) for cue in cues for line in cue.lines):
        warn("italics, colours and other formatting are not kept")
    if not (turns := list(_turns(cues, is_vtt))):
        warn("it has no text")
    return turns


def _cues(lines: list[str], is_vtt: bool, warn: Callable[[str], None]) -> list[_Cue]:
    cues: list[_Cue] = []
    in_other_block = is_placed = False
    for at, line in enumerate(lines := [line.strip() for line in lines]):
        starts_block, next_line = not at or not lines[at - 1], "".join(lines[at + 1 : at + 2])
        if times := _TIMES_LINE.fullmatch(line):
            start, end = _seconds(*times.groups()[:4]), _seconds(*times.groups()[4:8])
            if end < start:
                raise ValueError(f"the cue at line {at + 1} ends before it starts")
            cues.append(_Cue(start, end, []))
            in_other_block, is_placed = False, is_placed or bool(times[9])
        elif not line:
            in_other_block = False
        elif in_other_block or (is_vtt and starts_block and _VTT_BLOCK.match(line)):
            in_other_block = True
        elif _LIKE_TIMES_LINE.match(line):
            raise ValueError(f"line {at + 1} is not of the form 00:01:02,500 --> 00:01:04,000: {line!r:.60}")
        elif _is_identifier(lines, at, is_vtt) or (not cues and _LIKE_TIMES_LINE.match(next_line)):
            continue
        elif not cues:
            raise ValueError(f"line {at + 1} has text before the first cue's times: {line!r:.60}")
        elif starts_block and line.isdecimal() and cues[-1].lines and not _LIKE_TIMES_LINE.match(next_line):
            raise ValueError(f"the cue at line {at + 1} has no times")
        else:
            cues[-1].lines.append(line)
    if is_placed:
        warn("the positions of cues are not kept")
    return cues


def _is_identifier(lines: list[str], at: int, is_vtt: bool) -> bool:
    """Whether this line is the number or the name of the cue after it."""
    if is_vtt and at and not lines[at - 1] and _TIMES_LINE.fullmatch("".join(lines[at + 1 : at + 2])):
        return True
    if not lines[at].isdecimal():
        return False
    # A number straight after a cue's times is that cue's text. In a double-spaced file, the text has a number after it.
    follows_times = bool(at and _TIMES_LINE.fullmatch(lines[at - 1]))
    following = next(filter(None, lines[at + 1 : at + 3]), "")
    is_last_text = bool(at and lines[at - 1]) and not "".join(lines[at + 1 : at + 2])
    return not follows_times and not is_last_text and bool(_TIMES_LINE.fullmatch(following))


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return float(f"{3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)}.{fraction or 0}")


def _turns(cues: list[_Cue], is_vtt: bool) -> Iterator[Segment]:
    """Yield the text of each cue without its markup. A cue with a line for each of two speakers gives two."""
    name, last_line = None, " "
    for cue in cues:
        name = None if is_vtt else name  # SRT names a speaker only at a change.
        parts: list[tuple[str | None, str]] = []
        for written in cue.lines:
            line = _TAG.sub("", written)
            line = printable(html.unescape(line) if is_vtt else line)
            line = re.sub("[\u2060\u200e\u200f]", "", line).strip()
            if voice := _VOICE.search(written):
                name = html.unescape(voice[1]).strip()
            elif numbered := _NUMBERED_LABEL.match(line):
                name, line = numbered[1], line[numbered.end() :]
            if not line:
                continue
            spaced = line if is_unspaced(line[0]) or is_unspaced(last_line[-1]) else f" {line}"
            if parts and parts[-1][0] == name and not _NEW_TURN.match(line):
                parts[-1] = name, parts[-1][1] + spaced
            else:
                parts.append((name, spaced))
            last_line = line
        start, length = cue.start, sum(len(text) for _, text in parts)
        for speaker, text in parts:
            end = min(start + (cue.end - cue.start) * len(text) / length, cue.end)
            pieces = spread(Piece(text, start, end))
            words = tuple(Word(piece.text, round(piece.start, 3), round(piece.end, 3)) for piece in pieces)
            yield _named(Segment(text, words[0].start, words[-1].end, words), speaker)
            start = end


def _named(segment: Segment, name: str | None) -> Segment:
    if channel := re.fullmatch(r"Channel ([1-9]\d?)(?:, (.+))?", name or ""):
        return replace(segment, channel=int(channel[1]) - 1, speaker=channel[2])
    return replace(segment, speaker=name or None)


def _sentences(turns: list[Segment], language: str) -> list[Segment]:
    sentences: list[Segment] = []
    last: dict[int | None, int] = {}  # For each channel, the place of its last sentence.
    for turn in turns:
        # Cues of one channel never overlap when they are written, so this one needs an unnamed channel of its own.
        channel = turn.channel
        while channel in last and sentences[last[channel]].end - turn.start > _SLIGHT_OVERLAP_SECONDS:
            channel = 0 if channel is None else channel + 1
        moved = turn if turn.channel is not None or channel is None else replace(turn, channel=channel, channel_name="")
        if moved.channel in last and _continues(before := sentences[last[moved.channel]], moved, language):
            joined = replace(before, text=before.text + moved.text, end=moved.end, words=before.words + moved.words)
            sentences[last[moved.channel]] = joined
        else:
            last[moved.channel] = len(sentences)
            sentences.append(moved)
    return sentences


def _continues(sentence: Segment, turn: Segment, language: str) -> bool:
    if sentence.speaker != turn.speaker or _NEW_TURN.match(turn.text.lstrip()) or sentence.text.endswith(("]", "♪")):
        return False
    if turn.start - sentence.end > _LONGEST_PAUSE_SECONDS or turn.end - sentence.start > _LONGEST_SENTENCE_SECONDS:
        return False
    pieces = [Piece(word.text, 0, 0) for word in (*sentence.words[-2:], *turn.words[:2])]
    return break_costs(pieces, language)[len(sentence.words[-2:]) - 1] > SENTENCE_END


def _language(text: str) -> str | None:
    for language, letter in _SCRIPTS.items():
        if len(re.findall(letter, text)) > _LEAST_SCRIPT_SHARE * len(text):
            return language
    return guess_language(text)
