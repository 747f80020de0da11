"""Whisper's languages, and the ways in which people spell them."""

import re

from whisper_live.errors import OptionError

_TABLE = """
en english, zh chinese, de german, es spanish, ru russian, ko korean, fr french, ja japanese, pt portuguese,
tr turkish, pl polish, ca catalan, nl dutch, ar arabic, sv swedish, it italian, id indonesian, hi hindi, fi finnish,
vi vietnamese, he hebrew, uk ukrainian, el greek, ms malay, cs czech, ro romanian, da danish, hu hungarian, ta tamil,
no norwegian, th thai, ur urdu, hr croatian, bg bulgarian, lt lithuanian, la latin, mi maori, ml malayalam, cy welsh,
sk slovak, te telugu, fa persian, lv latvian, bn bengali, sr serbian, az azerbaijani, sl slovenian, kn kannada,
et estonian, mk macedonian, br breton, eu basque, is icelandic, hy armenian, ne nepali, mn mongolian, bs bosnian,
kk kazakh, sq albanian, sw swahili, gl galician, mr marathi, pa punjabi, si sinhala, km khmer, sn shona, yo yoruba,
so somali, af afrikaans, oc occitan, ka georgian, be belarusian, tg tajik, sd sindhi, gu gujarati, am amharic,
yi yiddish, lo lao, uz uzbek, fo faroese, ht haitian creole, ps pashto, tk turkmen, nn nynorsk, mt maltese,
sa sanskrit, lb luxembourgish, my myanmar, bo tibetan, tl tagalog, mg malagasy, as assamese, tt tatar, haw hawaiian,
ln lingala, ha hausa, ba bashkir, jw javanese, su sundanese, yue cantonese
"""


def _pairs(table: str) -> list[tuple[str, str]]:
    return [(code, name) for code, _, name in (entry.strip().partition(" ") for entry in table.split(","))]


LANGUAGE_NAMES = dict(_pairs(_TABLE))
"""Code to English name."""

UNSPACED_LANGUAGES = frozenset({"zh", "ja", "th", "lo", "my", "yue", "km", "bo"})

MANY_TOKEN_LANGUAGES = frozenset("am as bn bo gu hi hy ka km kn lo ml mr my ne pa sa si ta te th".split())  # noqa: SIM905
"""Those whose script takes a token or more for each letter, so that a word is often five to fifteen tokens."""

SURE_LANGUAGE_PROBABILITY = 0.85
"""A guess at the language is trusted only if it is at least this likely."""
SURE_LANGUAGE_S = 1.5
"""A guess at the language is trusted only if it was made on this much speech."""

CHINESE_TAGS = {
    "zh-CN": "simplified chinese",
    "zh-TW": "traditional chinese",
    "zh-HK": "traditional chinese (hong kong)",
}
"""The tags that ask for a script, and their English names."""

_ALIASES = """
zh mandarin, zh cmn, my burmese, fa farsi, tl filipino, tl fil, nl flemish, es castilian, no nb, he iw, jw jv, id in
"""
_SPELLINGS = {code: code for code in LANGUAGE_NAMES} | {name: code for code, name in _pairs(f"{_TABLE},{_ALIASES}")}


def language_code(spelling: str | None) -> str | None:
    """Whisper's code for `en-US`, `EN` or `English`; None for a spelling that asks for detection."""
    name = (spelling or "").strip().lower()
    if name in ("", "auto", "multi"):
        return None
    if code := _SPELLINGS.get(name) or _SPELLINGS.get(re.split(r"[-_]", name)[0]):
        return code
    raise OptionError(f"language {spelling!r:.40} is not one that Whisper knows; give a code such as 'en', or 'auto'")


def language_tag(spelling: str | None) -> str | None:
    """Like `language_code`, but Chinese keeps the script that its spelling names: `zh-Hant` gives `zh-TW`."""
    name = (spelling or "").strip().lower()
    if named := [tag for tag, known in CHINESE_TAGS.items() if known == name]:
        return named[0]
    code, subtags = language_code(spelling), set(re.split(r"[-_]", name))
    if code != "zh":
        return code
    if "hans" not in subtags and subtags & {"hk", "mo"}:
        return "zh-HK"
    if "hans" not in subtags and subtags & {"hant", "tw"}:
        return "zh-TW"
    return "zh-CN" if subtags & {"hans", "cn", "sg", "my"} else code


def language_name(tag: str) -> str:
    """The English name of a code or a `language_tag`, with capitals."""
    return (CHINESE_TAGS.get(tag) or LANGUAGE_NAMES[tag]).title()
