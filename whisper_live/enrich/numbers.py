"""Finding the numbers and dates in a transcript, as digits or as words, and what the words beside them make of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from rapidfuzz.distance import Indel
from text_to_num import alpha2digit, text2num

from whisper_live.enrich.wording import WORDINGS, alternatives, folded, pattern

_TEXT2NUM_LANGUAGES = "en", "da", "de", "es", "fr", "it", "nl", "pt"
_HAN = r"\u3007\u3040-\u9fff"
_HAN_NUMERALS = "\u3007零一二三四五六七八九十百千两兩幺"
_KANA_DIGITS = "ゼロ|ぜろ|まる|マル|いち|イチ|さん|サン|よん|ヨン|ろく|ロク|なな|ナナ|はち|ハチ|きゅう|キュウ|キュー"
_NUMERAL = (
    r"(?:\d{1,3}(?:[,.]\d{3})+(?!\d)|\d{1,2}(?:[ \xa0\u202f]\d{3})+(?!\d)|\d+)"  # With separators of thousands.
    r"(?:[.,:]\d{1,2}(?!\d))?(?:(?:st|nd|rd|th)\b)?"
)
_TOKEN = re.compile(
    rf"(?i:c[vb][vcb]?2(?!\d))|{_NUMERAL}|[{_HAN_NUMERALS}]+|{_KANA_DIGITS}|[{_HAN}]"
    rf"|[^\W\d_{_HAN}]+(?:['\u2019][^\W\d_{_HAN}]+)?"
)
_SOUND_ALIKES = frozenset("won to too tree free for fore sex ate nein a に ニ ご ゴ し".split())  # noqa: SIM905
"""Between two numbers, each of these is taken for a digit that was misheard."""
_OPENING_SOUND_ALIKES = frozenset({"for", "fore", "won", "ate", "too"})
"""These may be a number's first digit, if they begin the text or follow "is"."""
_MISSPELT_SIMILARITY = 0.75
"""A word this similar to a digit's name, and as long, can be read as that digit: "dieben" for "sieben"."""
_MAX_WORDS_BESIDE_MISSPELT = 2
"""A text with more other words is a sentence, whose words are taken as they are written."""
_NOT_MISSPELT = re.compile(
    "your|there|these|[lmnr]ight|give|live|line|fine|mine|nice|none|hour|euro|"
    "hier|auch|[kmds]?eine?|pero|eres|[pv]eux|crois|weer|pois|este"
)
"""Common words that are that similar to a digit's name."""
_DATE_LINKS = frozenset({"of", "de", "del", "di", "the"})
"""These join a month to its day or year."""
_MAX_LINKS = 2
"""The most sound-alikes in a row that still join two numbers."""
_MAX_CARDINAL_WORDS = 12
_FIRST_RARE_ORDINAL = 3
"""From "third" on, an ordinal may stand for a month. "First" and "second" have too many other uses."""
_MAX_AMOUNT_DIGITS = 11
"""Enough for hundreds of millions with their cents, and too few for a card number."""
MAX_ORDINARY_DIGITS = 6
"""No word but a currency makes a longer number an ordinary one."""
_LOOK_BACK_CHARACTERS = 60
_SIGN = "[$€£¥₹]"
_LAST_FEW = re.compile(r"\b(last|first|next|final) \Z")
"""As in "the last four", which are not the digit 4."""
_WHICH_ONE = re.compile(r"\b(new|old|which|this|that|the|other|another|no) \Z")


class Sense(Enum):
    UNKNOWN = auto()
    AMOUNT = auto()
    """It has a currency or a unit: "$25", "three days"."""
    PRICE = auto()
    """An amount such as "$45.39" or "$4539", which is also how Whisper may write "forty-five, thirty-nine"."""
    NAMED = auto()
    """The words or the sign before it say what it is: "flight 417", "the balance is 134", "since 2019", "$250"."""
    TIME = auto()
    """A year or a date that could be an expiry date: "in 2028"."""
    ONE = auto()
    """A lone "one", "un" or "ein" among other words, which is mostly a pronoun or an article."""


class Number(NamedTuple):
    """Numerals, number words and months in a row, with only punctuation between them."""

    start: int
    end: int
    digits: int
    words_before: int
    """The ordinary words since the previous number, or since the start of the text."""
    sense: Sense
    has_month: bool
    could_be_year: bool


class _Part(NamedTuple):
    """One numeral, one month, or the words of one cardinal number."""

    start: int
    end: int
    digits: str
    words_before: Sequence[str]
    is_month: bool = False
    is_half: bool = False
    """Whether it counts only beside another part, as "double" and "oh" do."""


def find_numbers(text: str, language: str) -> tuple[list[Number], int]:
    """The numbers in a text, and the count of ordinary words after the last. `language` is a key of WORDINGS."""
    plain = folded(text)
    numbers, end = [], 0
    for run in _runs(_parts(text, plain, language), plain, language):
        digits = "".join(part.digits for part in run)
        if all(part.is_half for part in run) and (len(run) < 2 or len(digits) < 2):
            continue
        # "20 to 30" is a range. Only in a longer string is a word like "to" taken for a digit.
        misheard = sum(word in _SOUND_ALIKES for part in run[1:] for word in part.words_before) if len(run) > 2 else 0
        start, has_month = run[0].start, any(part.is_month for part in run)
        could_be_year = bool(re.fullmatch(r"(19|20)\d\d", digits))
        sense = _sense(run, plain, language, has_month or could_be_year)
        words_before, end = len(_TOKEN.findall(text, end, start)), run[-1].end
        numbers.append(Number(start, end, len(digits) + misheard, words_before, sense, has_month, could_be_year))
    return numbers, len(_TOKEN.findall(text, end))


def misspelt_digits(text: str, language: str, numbers: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The spans of words that look like digits, if the text has hardly anything but them and these numbers."""
    spans, others, plain = [], 0, folded(text)
    for token in _TOKEN.finditer(text):
        if any(start < token.end() and token.start() < end for start, end in numbers):
            continue
        word = plain[token.start() : token.end()]
        names = (name for name in WORDINGS[language].digits.split() if len(name) == len(word))
        is_alike = any(Indel.normalized_similarity(word, name) >= _MISSPELT_SIMILARITY for name in names)
        if is_alike and not _NOT_MISSPELT.fullmatch(word):
            spans.append(token.span())
        elif (others := others + 1) > _MAX_WORDS_BESIDE_MISSPELT:
            return []
    return spans


def _parts(text: str, plain: str, language: str) -> Iterator[_Part]:
    tokens, at = list(_TOKEN.finditer(text)), 0
    words: list[str] = []
    while at < len(tokens):
        token, at = tokens[at], at + 1
        (start, end), word = token.span(), token[0].lower()
        part = None
        if word[0].isdecimal() or word[0] in _HAN_NUMERALS:
            part = _Part(start, end, re.sub(r"[\Wa-z]", "", word), words)
        elif word == "may":
            is_verb = token[0].islower() or bool(re.match(r" (i|we)\b", plain[end : end + 4]))
            part = _Part(start, end, "", words, is_month=True, is_half=is_verb)
        elif pattern("months", language).fullmatch(plain[start:end]) and _value(word, language) is None:  # Not "sept".
            part = _Part(start, end, "", words, is_month=True)
        elif pattern("half_numbers", language).fullmatch(plain[start:end]) or re.fullmatch(_KANA_DIGITS, word):
            part = _Part(start, end, "00" if word in ("triple", "treble") else "0", words, is_half=True)
        elif word in _OPENING_SOUND_ALIKES and (at == 1 or words[-1:] in (["is"], ["it's"])):
            part = _Part(start, end, "0", words, is_half=True)
        elif (value := _value(word, language)) is not None:
            for after, later in enumerate(tokens[at : at + _MAX_CARDINAL_WORDS] if value else (), at + 1):
                if (longer := _value(text[start : later.end()].lower(), language)) is not None:
                    value, end, at = longer, later.end(), after
                elif after > at + 1:  # One word, such as "and", may leave the number unfinished.
                    break
            part = _Part(start, end, str(value), words)
        elif (ordinal := _ordinal(word, language)) >= _FIRST_RARE_ORDINAL:  # "the eleventh of twenty-eight"
            part = _Part(start, end, "", words, is_month=True)
        elif ordinal and not words and at > 1 and not pattern("unit", language).fullmatch(word):  # "twenty-first"
            part = _Part(start, end, "", words, is_half=True)
        if part:
            yield part
            words = []
        else:
            words.append(word)


def _runs(parts: Iterator[_Part], plain: str, language: str) -> Iterator[list[_Part]]:
    """Join the parts that follow each other directly. An amount stays apart from its neighbours."""
    run: list[_Part] = []
    for part in parts:
        if run and not _joins(run, part, plain, language):
            yield run
            run = []
        run.append(part)
    if run:
        yield run


def _joins(run: list[_Part], part: _Part, plain: str, language: str) -> bool:
    last, gap = run[-1], plain[run[-1].end : part.start]
    links = _SOUND_ALIKES | _DATE_LINKS if last.is_month or part.is_month else _SOUND_ALIKES
    if len(part.words_before) > _MAX_LINKS or not links.issuperset(part.words_before):
        return False
    if re.search(f"{_SIGN}|%", gap) or (_has_sign(last, plain) and gap not in ("-", "/")):
        return False
    if any(one.is_half and not one.digits for one in (last, part)) and gap not in (" ", "-", " of "):
        return False  # An ordinal or "may" belongs to a number only as in "twenty-eighth" or "may 28".
    currency, unit = (_after(field, language).match(plain, part.end) for field in ("currency", "unit"))
    if not (currency or unit):
        return True
    is_spoken_pair = len(last.digits) <= 2 and gap in (" ", "-")  # "nine thirty a.m.", "two fifty dollars"
    if len(run) == 1 and (is_spoken_pair or gap == " to "):
        return True
    return not currency and not re.search(r"[,.;?!]", gap)


def _sense(run: list[_Part], plain: str, language: str, is_time: bool) -> Sense:
    start, end, digits = run[0].start, run[-1].end, "".join(part.digits for part in run)

    def follows(expression: re.Pattern[str]) -> bool:
        return bool(expression.search(plain, max(0, start - _LOOK_BACK_CHARACTERS), start))

    is_short, is_labelled = len(digits) <= MAX_ORDINARY_DIGITS, follows(_before("label", language, fillers=True))
    if len(run) <= 2 and len(digits) <= _MAX_AMOUNT_DIGITS:
        if _has_sign(run[0], plain):
            if is_labelled or not re.fullmatch(r"\d\d?\.\d\d?|\d{3,4}", written := plain[start:end]):
                return Sense.AMOUNT
            # Three digits are no group of a card number, so they are suspect only as the answer to a request.
            return Sense.NAMED if len(written) == 3 and written.isdecimal() else Sense.PRICE
        if _after("currency", language).match(plain, end):
            return Sense.AMOUNT
        if len(digits) == 2 and follows(_before("currency", language)):  # "twelve euros fifty"
            return Sense.AMOUNT
        if is_short and _after("unit", language).match(plain, end):
            return Sense.AMOUNT
    if digits in ("3", "4") and follows(_LAST_FEW):
        return Sense.AMOUNT
    if follows(_before("card")):
        return Sense.UNKNOWN if not is_labelled or not is_short else Sense.NAMED  # "ends in 2019", but "zip code 12345"
    if (is_short and is_labelled) or (is_time and follows(_before("before_past", language))):
        return Sense.NAMED
    if (is_time and follows(_before("before_year", language))) or (is_short and plain.startswith(tuple("年月日"), end)):
        return Sense.TIME
    is_in_phrase = plain[end : end + 2].lstrip()[:1].isalpha() or follows(_WHICH_ONE)
    is_word_for_one = digits in ("1", "一") and not plain[start].isdecimal() and not is_time
    return Sense.ONE if is_word_for_one and is_in_phrase else Sense.UNKNOWN


def _has_sign(part: _Part, plain: str) -> bool:
    """A sign that directly follows a number, as in "20 € 30", belongs to that number."""
    return bool(re.search(rf"{_SIGN}\Z|(?<!\d)(?<!\d ){_SIGN} \Z", plain[max(0, part.start - 4) : part.start]))


@cache
def _after(field: str, language: str) -> re.Pattern[str]:
    sign = rf"|\s?(%|{_SIGN}(?!\d))" if field == "currency" else ""
    return re.compile(rf"[\s-]?{alternatives(field, language)}{sign}")


@cache
def _before(field: str, language: str | None = None, fillers: bool = False) -> re.Pattern[str]:
    between = rf"(?: ?{alternatives('filler', language)}){{0,3}}" if fillers else ""
    return re.compile(rf"{alternatives(field, language)}{between}:? ?#?\Z")


@lru_cache(maxsize=4096)
def _value(words: str, language: str) -> int | None:
    """The value of one cardinal number. English counts in every language."""
    for code in (language, "en") if language in _TEXT2NUM_LANGUAGES else ("en",):
        with suppress(ValueError):
            value = int(text2num(words.replace("fuenf", "fünf").replace("funf", "fünf"), code))
            # "5 million" is an amount, not a string of seven digits.
            return value if value < 10**6 and not re.search(r"[^\w -]", words) else None
    return None


@lru_cache(maxsize=4096)
def _ordinal(word: str, language: str) -> int:
    """The value of an ordinal, and 0 for any other word."""
    found = re.match(r"(\d{1,2})\D", alpha2digit(word, language if language in _TEXT2NUM_LANGUAGES else "en", 0))
    return int(found[1]) if found else 0
