"""Pairs the letters of a script with those of a transcript, where either may have passages that the other lacks.

Letters are compared, not words, so that a misheard word still finds its place, and so do scripts without spaces.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from rapidfuzz.distance import LCSseq

from whisper_live.recognition.chinese import in_script
from whisper_live.recognition.text import letters
from whisper_live.transcripts.breaks import columns

_MATCH = 3
"""The score of a letter that both texts have."""
_EDIT = 2
"""The cost of a letter that is changed, added or missing. Text with over 60% of such letters is cheaper to skip."""
_SKIP_EDGE = 20
"""The cost of starting or ending a skip, in which any amount of either text is passed over for nothing."""
_SKIP_EDGE_AT_SENTENCE = 5
"""The same between two of the script's sentences."""
_ANCHOR_COLUMNS = 6
"""A run of letters this wide that both texts have is an anchor."""
_MARGIN_LETTERS = 300
"""How far the pairing may stray from the anchors. It must be able to choose either take of a repeated sentence."""
_MOST_CELLS = 400_000_000
"""The search takes a byte for each cell. Only texts that have next to nothing in common need more than this."""
_NEVER = -(10**9)
"""The score of a cell that cannot be reached."""
# How the best path reaches a cell. The first three are for a path that is pairing, and the last two for one that skips.
_DIAGONAL, _FROM_LEFT, _SKIP_ENDS, _SKIP_STARTS, _SKIP_FROM_LEFT = 1, 2, 4, 8, 16

_Integers = npt.NDArray[np.int64]


def bare_letters(text: str) -> str:
    """Return the text's `letters`, without what else two spellings differ in: accents, and the form of a script."""
    decomposed = unicodedata.normalize("NFKD", text if text.isascii() else in_script(text, "zh-CN"))
    kept = (each for each in letters(decomposed) if not unicodedata.combining(each))
    return "".join(chr(ord(each) - 0x60) if "ァ" <= each <= "ヶ" else each for each in kept)  # Katakana to hiragana.


def pair_letters(script: str, heard: str, sentence_starts: Sequence[int]) -> list[int | None]:
    """Return the place in `heard` of each letter of `script`, or None if it has none. The places are in order.

    This is the Needleman-Wunsch algorithm with a second state for skips, in a band around the anchors.
    """
    lows, highs = _band(script, heard)
    if (highs - lows).sum() > _MOST_CELLS:
        return [None] * len(script)
    edges = np.full(len(script) + 1, _SKIP_EDGE)
    edges[[0, *sentence_starts, len(script)]] = _SKIP_EDGE_AT_SENTENCE
    codes, ramp = np.array([0, *map(ord, heard)]), _EDIT * np.arange(len(heard) + 1)
    # These hold the best score up to each letter of `heard`, in the latest row that had that letter in its band.
    pairing, skipping = np.full((2, len(heard) + 2), _NEVER)
    pairing[0], moves = 0, []
    for row, (low, high, edge) in enumerate(zip(lows.tolist(), highs.tolist(), edges.tolist(), strict=True)):
        gains = np.where(codes[low:high] == ord(script[row - 1]), _MATCH, -_EDIT) if row else 0
        diagonal, above = pairing[low:high] + gains, pairing[low + 1 : high + 1] - _EDIT
        entered = np.maximum(diagonal, above)
        paired = np.maximum.accumulate(entered + ramp[low:high]) - ramp[low:high]
        skip_entered = np.maximum(paired - edge, skipping[low:high])
        skipped = np.maximum.accumulate(skip_entered)
        move = _DIAGONAL * (diagonal >= above) + _FROM_LEFT * (paired > entered)
        move += _SKIP_ENDS * (skipped - edge > paired) + _SKIP_STARTS * (skip_entered > skipping[low:high])
        moves.append((move + _SKIP_FROM_LEFT * (skipped > skip_entered)).astype(np.uint8))
        pairing[low], pairing[low + 1 : high + 1] = _NEVER, np.maximum(paired, skipped - edge)
        skipping[low:high] = skipped
    return _trace_back(moves, lows.tolist(), len(heard))


def _band(script: str, heard: str) -> tuple[_Integers, _Integers]:
    """Return, for each count of the script's letters, the first count of heard letters to try, and the last plus 1."""
    size = max(round(_ANCHOR_COLUMNS * len(script) / max(columns(script), 1)), 1)
    runs = ([text[at : at + size] for at in range(len(text))] for text in (script, heard))
    blocks = [block for block in LCSseq.editops(*runs).as_matching_blocks() if block.size]
    anchors = [(0, 0), *((a + at, b + at) for a, b, count in blocks for at in range(count)), (len(script), len(heard))]
    rows, places = np.array(anchors).T
    each_row = np.arange(len(script) + 1)
    before = places[np.maximum(np.searchsorted(rows, each_row - _MARGIN_LETTERS) - 1, 0)]
    after = places[np.minimum(np.searchsorted(rows, each_row + _MARGIN_LETTERS), len(rows) - 1)]
    return np.maximum(before - _MARGIN_LETTERS, 0), np.minimum(after + _MARGIN_LETTERS, len(heard)) + 1


def _trace_back(moves: Sequence[npt.NDArray[np.uint8]], lows: Sequence[int], column: int) -> list[int | None]:
    row, is_skipping = len(moves) - 1, False
    places: list[int | None] = [None] * row
    while row:
        move = int(moves[row][column - lows[row]])
        if not is_skipping and move & _SKIP_ENDS:
            is_skipping = True
        if is_skipping and move & _SKIP_FROM_LEFT:
            column -= 1
        elif is_skipping and not move & _SKIP_STARTS:
            row -= 1
        else:
            is_skipping = False
            if move & _FROM_LEFT:
                column -= 1
            elif move & _DIAGONAL:
                row, column = row - 1, column - 1
                places[row] = column
            else:
                row -= 1
    return places
