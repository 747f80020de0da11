"""Text to make subtitles of, and a player's view of the result."""

import io
import re

import av

from whisper_live.transcripts import Segment, Word, render

TEXTS = {
    "en": " After {the long} meeting {on Tuesday} we walked over {to see} {Dr. Watson} and {his old} friend"
    " {Mr. J. R. Holmes} {at the hospital} {in New York.} {The report} {by Ludwig van Dijk} put {the cost}"
    " {at 3.5 million euros,} {e.g. for beds,} and {two hundred nurses} signed {No. 12} {on May 5.}",
    "de": " {Am 3. Oktober} fuhr {Prof. Dr. Müller} {mit dem Zug} {nach Bad Homburg,} weil sie dort {z. B. über}"
    " {die Folgen} {des Krieges} {für die Kinder} sprechen sollte, die {vor 75 Jahren} {in einem Lager} lebten."
    " Manche glauben, dass {auf der Rückseite} {der Verfassungsurkunde} {eine Karte} steht.",
    "fr": " {M. Dupont} a demandé {à la directrice} {de l'école} : {« Pourquoi} {les enfants} sont-ils {partis ? »}"
    " Elle a répondu que {10 000 élèves} étaient {dans la rue} {avec leurs parents} {depuis le matin.}",
    "es": " {La Sra. García} llegó {a la estación} {con sus hijos} y preguntó {por el tren} {de las ocho,} que salía"
    " {hacia Buenos Aires} {desde el andén} más lejano.",
    "ru": " Мы долго шли {по улице} и говорили {о том,} что {А. С. Пушкин} писал {в деревне} {для друзей} и {про них.}",
    "ja": "昨日の会議では{ワシントン}から来た{ジョン・スミス氏}が新しい{コンピューター}と{iPhone15}を{3,500台}買うと"
    "{発表}し{インターネット}で{2024年}の{ニュース}になりました。",
    "zh": "从市中心出发的{Scooter}公交汽车和{4035路}电车每天定期发车前往{Sintra}并且在{三百二十个}车站停靠{12.5分}钟。",
}
"""What stands in braces must stay on one line."""


def spoken(text, start=0, characters_per_second=14, language=None):
    """A segment at an even pace. In a script without spaces each character is a word, as Whisper's tokens can be."""
    words, time = [], start
    for part in re.findall(r" \S+|.", text):
        words.append(Word(part, time, time := time + len(part) / characters_per_second))
    return Segment(text, start, time, tuple(words), language)


def parsed(segments, form="srt", style=None):
    """The cues as a real player's parser finds them: start, end and text."""
    content = io.BytesIO(render(segments, form, style=style).encode())
    with av.open(content, format={"srt": "srt", "vtt": "webvtt"}[form]) as file:
        packets = [packet for packet in file.demux() if packet.size]
        return [(each.pts / 1000, (each.pts + each.duration) / 1000, bytes(each).decode()) for each in packets]
