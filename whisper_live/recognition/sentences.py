"""Where a sentence ends. Segments, turns, translation, subtitles and dictation all go by this one definition."""

import re

import sentencex

STOPS = ".!?\u3002\uff01\uff1f\u061f\u06d4\u0964"
"""The marks that can end a sentence."""
OPENERS = "\"'([„“«»¿¡「『"
"""The quotation marks and brackets that may come before a word."""
CLOSERS = "\"')]“”«»」』\u2019"
"""The quotation marks and brackets that may follow a word or a stop."""

TITLES = (
    "mr mrs ms mx miss mister missus dr doctor prof professor sir dame lady lord st saint mt rev fr gen col capt "
    "captain lt sgt sen gov hon president king queen prince princess uncle aunt herr herrn frau hr doktor monsieur "
    "madame mme mlle docteur señor señora sr sra srta dra don doña senhor senhora dona sig signor signora dott "
    "meneer mevrouw dhr mevr pan pani господин госпожа доктор проф ул السيد السيدة الدكتور د"
)
"""These stay with a name that follows, in any language, whether or not they have a full stop."""
ABBREVIATIONS = "approx vs cf bzw ca vgl ggf evtl inkl sog"
"""With a full stop, these stay with any word that follows."""
NUMBER_LABELS = "no nr vol fig pp art abs ch jan feb mar apr jun jul aug sep sept oct okt nov dec dez"
"""With a full stop, these stay with a number that follows."""
ORDINAL_DOT_LANGUAGES = "cs da de et fi hr hu is lv nn no pl sk sl sr tr"
"""The languages in which a number with a full stop is an ordinal, as in "am 3. Mai"."""

_LAST_STOP = re.compile(rf"(?<!\.)[{STOPS}] ?[{re.escape(CLOSERS)}]*")
"""Dots mark a hesitation, and no end."""
_LETTERS_WITH_STOPS = re.compile(r"(?!I\.$)(?:[^\W\d_]\.-?)+")
"""An initial, or an abbreviation such as "e.g." or "z.B."."""


def ends_in_stop(text: str) -> bool:
    """Whether the text's last mark is one that can end a sentence."""
    return _LAST_STOP.fullmatch(text, max(0, len(text.rstrip(CLOSERS + " ")) - 1)) is not None


def ends_sentence(text: str, following: str = " The", language: str = "en") -> bool:
    """Whether a sentence ends between the text and the `following` word, with its space if it has one."""
    if not ends_in_stop(text) or not (word := following.strip()) or word[0].islower():
        return False
    last = text.rsplit(maxsplit=1)[-1]
    if not last.endswith("."):
        return True
    if last[-2:-1].isdecimal() and word[0].isdecimal():  # The model puts stops between the groups of a number.
        return False
    # The splitter knows the abbreviations of many languages, but not all those that the subtitles keep with a name.
    return not is_abbreviation(last, word, language) and len(sentencex.segment(language, last + following)) > 1


def is_abbreviation(word: str, following: str, language: str) -> bool:
    """Whether a word's full stop is that of a title, an initial, an ordinal or the like, before this next word."""
    word = word.lstrip(OPENERS)
    bare = word.rstrip(".").lower()
    is_title = bare in TITLES.split() and len(bare) < 5 and not word[0].islower() and not following[0].islower()
    return (
        is_title
        or (language in ORDINAL_DOT_LANGUAGES.split() and bare.isdecimal() and len(bare) < 3)
        or bare in ABBREVIATIONS.split()
        or (bare in NUMBER_LABELS.split() and following[0].isdecimal())
        or (word[0].lower() != word[0].upper() and bool(_LETTERS_WITH_STOPS.fullmatch(word)))
    )


def sentences_of(text: str, language: str) -> list[str]:
    """The text's sentences, without the spaces around them."""
    found, start = [], 0
    for stop in re.finditer(rf"[{STOPS}]+(?: ?[»”]|[\"')\]」』\u2019])*(?=(\s*\w*.?))", text):
        if ends_sentence(text[start : stop.end()], stop[1], language):
            found.append(text[start : stop.end()])
            start = stop.end()
    return [sentence for part in (*found, text[start:]) if (sentence := part.strip())]
