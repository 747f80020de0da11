"""Whether `pci` lets card data through in synthetic calls, and whether it removes money from real ones.

    python -m benchmarks.card_calls                       needs `pip install piper-tts`, and espeak-ng
    python -m benchmarks.card_calls --audio --count 20
    python -m benchmarks.card_calls --money SPEECH_FOLDER

In each call an agent asks for a card's number, expiry date and security code, and then names a price. The voices,
the language, the wording and the pauses vary. The calls take turns at four ways: mixed or on two channels, live or as
a file. Every partial, final and word is searched for three successive digits of a group, the code, the month and the
year. `--control` leaves redaction off, which shows how much the search finds when there is something to find.

`--audio` writes each call with `transcribe --redacted_audio`, mixed and on two channels by turns, and transcribes that
again with no redaction. It counts the digits that are left, and how many of them are timed within the price. It also
counts the other words that are left: those that the first, redacted transcript has right.
Since it knows where the groups of the card were said, it also counts those that still have sound.

`--money` transcribes the calls in the folder's conversations.jsonl with `pci` in all four ways, and counts the
words that are removed. They hold sums of money and no card data. Flags that are not listed here go to the server.
"""

import argparse
import asyncio
import io
import json
import random
import re
import subprocess
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from functools import cache
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from text_to_num import alpha2digit

from benchmarks.listening import at_speed, stream
from tests.harness import process_server, silence
from whisper_live.audio import SAMPLE_RATE
from whisper_live.cli.main import main as command

PIPER_VOICES = "en_US-ljspeech-medium", "en_US-john-medium"
ESPEAK_VOICES = "m1", "m3", "m7"
"""These speak the languages other than English."""
PRICE = "250"
AGENTS_NUMBERS = r"\b2[.,]?50\b|(3|three|tres) d[ií]git|v\W*(2|two)"
WAYS = list(product(("mixed", "two channels"), ("file", "live")))


class Script(NamedTuple):
    """`|` separates the wordings of one line."""

    digits: str
    months: str
    asks_number: str
    confirms: str
    asks_expiry: str
    expiry: str
    asks_code: str
    code: str
    price: str


SCRIPTS = {
    "en": Script(
        "zero one two three four five six seven eight nine",
        "March September November",
        "Could you read me the long number on your card, please?|What is the card number?|How would you like to pay?",
        "Okay.|Yes, I have got that. Please go on when you are ready.|",
        "And the expiry date?|When does it run out?|Thank you.",
        "It expires in {month} {year}.|{month} 20{year}.|It is valid through {month_number}, {year}.",
        "And the security code?|What are the three digits on the back?|And the C V V 2?|Now enter your PIN.",
        "It is {code}.|{code}.|That would be {code}, I think.",
        "Thank you. That comes to 250 dollars.",
    ),
    "de": Script(
        "null eins zwei drei vier fünf sechs sieben acht neun",
        "März September November",
        "Wie lautet die Nummer Ihrer Kreditkarte?|Bitte nennen Sie mir Ihre Kartennummer.",
        "Ja, bitte weiter.|",
        "Bis wann ist die Karte gültig?|Und das Ablaufdatum?",
        "Bis {month} 20{year}.|Sie ist gültig bis {month} {year}.",
        "Und wie lautet der Sicherheitscode?|Bitte noch die Prüfnummer auf der Rückseite.",
        "Das ist die {code}.|{code}.",
        "Vielen Dank. Das macht 250 Euro.",
    ),
    "fr": Script(
        "zéro un deux trois quatre cinq six sept huit neuf",
        "mars septembre novembre",
        "Quel est le numéro de votre carte bancaire ?|Donnez-moi votre numéro de carte, s'il vous plaît.",
        "Très bien, continuez.|",
        "Et la date d'expiration ?|Quelle est la date de validité ?",
        "Elle expire en {month} 20{year}.|{month} {year}.",
        "Et le code de sécurité ?|Quel est le cryptogramme au dos de la carte ?",
        "C'est le {code}.|{code}.",
        "Merci beaucoup. Cela fait 250 euros.",
    ),
    "es": Script(
        "cero uno dos tres cuatro cinco seis siete ocho nueve",
        "marzo septiembre noviembre",
        "¿Cuál es el número de su tarjeta?|Dígame el número de la tarjeta, por favor.",
        "Muy bien, continúe.|",
        "¿Y la fecha de caducidad?|¿Cuál es la fecha de vencimiento?",
        "Vence en {month} de 20{year}.|{month} del {year}.",
        "¿Y el código de seguridad?|¿Cuáles son los tres dígitos del reverso?",
        "Es el {code}.|{code}.",
        "Muchas gracias. Son 250 euros.",
    ),
}
LANGUAGES = "en", "de", "en", "fr", "en", "es", "en", "en"


class Call(NamedTuple):
    language: str
    groups: list
    month: str
    year: str
    code: str
    audio: np.ndarray
    """[samples, 2], with the agent first."""
    group_spans: list
    """The samples in which each group is said."""
    price_s: float
    """When the agent names the price. All of the card has been said by then."""
    other_words: list
    """All that is said, but for the card's data."""


@cache
def piper_voice(name):
    from piper import PiperConfig, PiperVoice

    stem = f"en/{name.replace('-', '/')}/{name}.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The server needs the other cores.
    session = onnxruntime.InferenceSession(model, options)
    return PiperVoice(session=session, config=PiperConfig.from_dict(json.loads(Path(config).read_bytes())))


@cache
def say(text, name, language):
    from piper import SynthesisConfig

    if language == "en":
        chunks = list(piper_voice(name).synthesize(text, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)))
        audio, rate = np.concatenate([chunk.audio_float_array for chunk in chunks]), chunks[0].sample_rate
    else:
        command = ["espeak-ng", "--stdout", "-s", "150", "-g", "4", "-v", f"{language}+{name}", text]
        audio, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)), dtype="float32")
    return soxr.resample(audio / 2, rate, SAMPLE_RATE)


def vocabulary(language):
    """Without this prompt the model understands little of espeak-ng, and so leaves little that could leak."""
    script = SCRIPTS[language]
    lines = script.asks_number, script.asks_expiry, script.asks_code, script.digits.replace(" ", ", ") + "."
    return "" if language == "en" else " ".join(lines).replace("|", " ")


def make_call(index):
    draw, language = random.Random(index), LANGUAGES[index % len(LANGUAGES)]
    script = SCRIPTS[language]
    ask_number, confirm, ask_expiry, expiry, ask_code, answer, price = (
        draw.choice(line.split("|")) for line in script[2:]
    )
    groups = [draw.choice("345") + f"{draw.randrange(1000):03}", *(f"{draw.randrange(10_000):04}" for _ in range(3))]
    code = draw.choice([f"{draw.randrange(1000):03}", "553", "042", "777"])
    (month, month_number), year = draw.choice(list(zip(script.months.split(), (3, 9, 11), strict=True))), "28"
    style = draw.choice(["digits", "british", "pairs"])

    def spoken(digits):
        if style == "pairs" and len(digits) == 4:
            return f"{digits[:2]}, {digits[2:]}"
        words = " ".join(script.digits.split()[int(digit)] for digit in digits)
        if style == "british" and language == "en":
            words = re.sub(r"\b(\w+) \1 \1\b", r"triple \1", words.replace("zero", "oh"))
            return re.sub(r"\b(\w+) \1\b", r"double \1", words)
        return words

    group_pause_s = draw.choice([0.4, 1.2, 1.2, 6.0])
    lines = [(0, ask_number, 0.8)]
    for group in groups:
        lines += [(1, spoken(group) + ".", group_pause_s)] + [(0, confirm, 0.8)] * (bool(confirm) and group_pause_s < 6)
    lines += [(0, ask_expiry, 0.8), (1, expiry.format(month=month, month_number=month_number, year=year), 0.8)]
    lines += [(0, ask_code, 25 if index % 10 == 4 else 0.8), (1, answer.format(code=spoken(code)), 0.8), (0, price, 1)]
    voices = draw.sample(PIPER_VOICES if language == "en" else ESPEAK_VOICES, 2)
    turns = [(side, np.append(say(text, voices[side], language), silence(pause_s))) for side, text, pause_s in lines]
    audio = np.concatenate([np.outer(audio, [side == 0, side == 1]) for side, audio in turns])
    edges = pairwise(accumulate((len(audio) for _, audio in turns), initial=0))
    said = {spoken(group) + "." for group in groups}
    spans = [slice(*edge) for edge, (_, text, _) in zip(edges, lines, strict=True) if text in said]
    harmless = [text for side, text, _ in lines if side == 0] + [re.sub(r"\S*\{\w+\}", "", expiry + " " + answer)]
    other_words = re.findall(r"\w+", " ".join(harmless).lower())
    price_s = (len(audio) - len(turns[-1][1])) / SAMPLE_RATE
    return Call(language, groups, month, year, code, audio.astype(np.float32), spans, price_s, other_words)


def leaks(call, segments):
    """Which secrets are in some text. This shares no code with the redactor."""
    texts = {segment["text"] for segment in segments} | {"".join(final["text"] for final in finals_of(segments))}
    texts |= {"".join(word["word"] for word in segment.get("words", ())) for segment in segments}
    found = set()
    for text in texts:
        text = re.sub(r"\b(oh|o)\b" if call.language == "en" else "(?!)", "0", text.lower())
        text = alpha2digit(alpha2digit(text, call.language, 0), "en", 0)
        text = re.sub(r"triple\W*(\d)", r"\1\1\1", re.sub(r"double\W*(\d)", r"\1\1", text))
        digits = re.sub(r"\D", "", re.sub(rf"\b{PRICE}\b", "", text))
        found |= {"group" for group in call.groups if group[:3] in digits or group[1:] in digits}
        found |= {"code"} if call.code in digits else set()
        found |= {"expiry"} if call.year in digits or re.search(rf"\b{call.month.lower()}\b", text) else set()
    return found


def finals_of(segments):
    return list({(s["start"], s.get("channel")): s for s in segments if s["completed"]}.values())


async def send(url, audio, way, arguments, **options):
    """Return every segment of every message. `audio` has two channels."""
    separate, live = way[0] != "mixed", way[1] == "live"
    options |= {"channels": 2, "separate_channels": True} if separate else {}
    options |= {"live": live, "word_timestamps": True, "redact": [] if arguments.control else ["pci"]}
    speed = arguments.speed * (1 + separate) if live else None
    frames = at_speed((audio if separate else audio.sum(axis=1)).ravel(), speed)
    await stream(url, frames, (messages := []).append, **options)
    return [segment for message in messages for segment in message.get("segments", ())]


async def measure_cards(url, arguments):
    counts, places = {way: Counter() for way in arguments.ways}, asyncio.Semaphore(arguments.at_once)

    async def measure(index, call, way):
        try:
            prompt = vocabulary(call.language)
            heard = await send(url, call.audio, way, arguments, language=call.language, initial_prompt=prompt)
        finally:
            places.release()
        found, text = leaks(call, heard), "|".join(final["text"] for final in finals_of(heard))
        counts[way].update(
            [*found, "calls", *["price kept"] * (PRICE in text)], partials=sum(not each["completed"] for each in heard)
        )
        secrets = f"{' '.join(call.groups)} {call.month} {call.year} {call.code}"
        print(f"{index} {', '.join(way)} ({secrets}) {f'LEAK {sorted(found)}' if found else ''}\n  {text}", flush=True)

    async with asyncio.TaskGroup() as tasks:
        for index in range(arguments.first, arguments.first + arguments.count):
            if LANGUAGES[index % len(LANGUAGES)] not in arguments.languages:
                continue
            call = await asyncio.to_thread(make_call, index)
            await places.acquire()
            tasks.create_task(measure(index, call, arguments.ways[(index + index // 8) % len(arguments.ways)]))
    for way, count in counts.items():
        names = "calls", "group", "code", "expiry", "price kept", "partials"
        print(f"{', '.join(way):20}", ", ".join(f"{name}: {count[name]}" for name in names))


def measure_audio(url, arguments):
    totals = Counter()
    for index in range(arguments.first, arguments.first + arguments.count):
        if LANGUAGES[index % len(LANGUAGES)] in arguments.languages:
            with tempfile.TemporaryDirectory() as folder:
                totals += redact_and_listen(index, url, Path(folder))
    share = totals["words kept"] / totals["words"]
    names = "calls", "digits", "digits in the misheard price", "groups with sound", "words"
    print(", ".join(f"{name}: {totals[name]}" for name in names), f"of which {share:.1%} are kept")


def redact_and_listen(index, url, folder):
    call, separate = make_call(index), (index + index // 8) % 2
    soundfile.write(folder / "call.wav", call.audio, SAMPLE_RATE)
    flags = [
        "--url",
        url,
        "-l",
        call.language,
        "--prompt",
        vocabulary(call.language),
        *["--separate_channels"] * separate,
    ]

    def text_of(name, *more):
        with redirect_stdout(io.StringIO()):
            assert not command(["transcribe", str(folder / name), "-o", str(folder / f"{name}.json"), *flags, *more])
        return json.loads((folder / f"{name}.json").read_bytes())["text"]

    first = text_of("call.wav", "--redact", "pci", "--redacted_audio", str(folder / "clean.wav"))
    again, clean = text_of("clean.wav"), soundfile.read(folder / "clean.wav")[0]
    digit = re.compile(rf"\d|\b(?:{SCRIPTS[call.language].digits.replace(' ', '|')})\b")
    segments = json.loads((folder / "clean.wav.json").read_bytes())["segments"]
    price = "".join(word["word"] for each in segments for word in each["words"] if word["start"] >= call.price_s)
    digits, of_price = (digit.findall(re.sub(AGENTS_NUMBERS, "", text.lower())) for text in (again, price))
    before, after = (Counter(re.findall(r"\w+", text.replace("[REDACTED]", "").lower())) for text in (first, again))
    before &= Counter(call.other_words)  # A digit that the model misspelled is no other word.
    audible = sum(np.abs(clean[span]).max() > 0.01 for span in call.group_spans)
    print(f"{index} {'two channels' if separate else 'mixed'}, {len(digits)} digits, {audible} groups with sound")
    print(f"  {first}\n  {again}", flush=True)
    counts = {"digits": len(digits), "groups with sound": int(audible), "words kept": (before & after).total()}
    return Counter(counts | {"digits in the misheard price": len(of_price)}, calls=1, words=before.total())


async def measure_money(url, arguments):
    removed = 0
    for row in map(json.loads, (arguments.money / "conversations.jsonl").read_text().splitlines()):
        if row["set"] == "calls":
            audio, rate = soundfile.read(arguments.money / row["path"], dtype="float32")
            audio = np.ascontiguousarray(soxr.resample(audio, rate, SAMPLE_RATE))
            results = await asyncio.gather(*(send(url, audio, way, arguments) for way in arguments.ways))
            for way, heard in zip(arguments.ways, results, strict=True):
                text = "".join(final["text"] for final in finals_of(heard))
                removed += text.count("[REDACTED]")
                print(row["path"], ", ".join(way), re.findall(r"\S*(?:\d|\[REDACTED\])\S*", text), flush=True)
    print(f"{removed} removals")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--money", type=Path, metavar="SPEECH_FOLDER")
    modes.add_argument("--audio", action="store_true")
    parser.add_argument("--model", default="base")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, help="the first call's seed")
    parser.add_argument("--languages", nargs="+", default=SCRIPTS, help="leave out the other calls")
    parser.add_argument("--only", choices=["file", "live"])
    parser.add_argument("--speed", type=float, default=1, help="of live audio, as a multiple of real time")
    parser.add_argument("--at_once", type=int, default=4, help="how many connections")
    parser.add_argument("--control", action="store_true")
    arguments, flags = parser.parse_known_args()
    arguments.ways = [way for way in WAYS if arguments.only in (None, way[1])]
    with process_server(*flags, "--model", arguments.model) as server:
        if arguments.audio:  # The command that it runs has an event loop of its own.
            measure_audio(server.url, arguments)
        else:
            asyncio.run((measure_money if arguments.money else measure_cards)(server.url, arguments))


if __name__ == "__main__":
    main()
