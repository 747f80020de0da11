"""Redaction, on scripted events. In a script, braces mark what must be removed, and nothing else may be."""

import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.enrich.script import checked, final, speech
from whisper_live.audio import to_samples
from whisper_live.enrich.redaction import Redactor
from whisper_live.errors import OptionError
from whisper_live.session.events import Final, Flushed, Notice, Partial, Progress, Segment
from whisper_live.session.options import SessionOptions

NAMES = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
DOUBTFUL_WORDS = "oh double for to may May I March of 28 third first one $ 5 dollars PIN is so . | seben tree"
CARD = " It is {4539 1488 0343 6467}."
GO_ON = " Okay, I have got that. Please go on when you are ready."


def redactor(kinds="pci", **options):
    return Redactor(kinds.split(","), SessionOptions(**options))


def run(redactor, events, last=True):
    """With `last=None`, nothing is released."""
    output = redactor.process(events) + ([] if last is None else redactor.release(last))
    return checked([event for _, event in output])


def script_of(events):
    return "|".join(event.segment.text for event in events if isinstance(event, Final)).replace("[REDACTED]", "#")


def check(script, kinds="pci", language="en"):
    """Live and as a recording, on one channel, and with the segments on two channels in turn."""
    expected = re.sub(r"\|\d+\|", "|", re.sub(r"\{.*?\}", "#", script))
    secrets = {word for secret in re.findall(r"\{(.*?)\}", script) for word in re.findall(r"\w+", secret)}
    secrets -= set(re.findall(r"\w+", expected)) | {"to", "for", "of", "de", "del", "and"}
    for live, channel_count in (True, 1), (False, 1), (True, 2), (False, 2):
        each, output, finals = redactor(kinds, live=live), [], 0
        for event in speech(re.sub("[{}]", "", script), language):
            output += each.process([event], finals % channel_count)
            finals += isinstance(event, Final)
        output += each.release(last=True)
        for channel in range(channel_count):
            checked([event for index, event in output if index == channel])
        events = [event for _, event in output if isinstance(event, Partial | Final)]
        assert script_of(events) == expected, (live, channel_count)
        shown = " ".join(part.text for event in events for part in (event.segment, *event.segment.words))
        assert not secrets & set(re.findall(r"\w+", shown))
        assert not any(event.segment.tokens for event in events if "REDACTED" in event.segment.text)


@pytest.mark.parametrize(
    "script",
    [
        " It is {4539-1488-0343-6467}, thanks.",
        " {4539}.| Okay.| {1488}| and then {0343}.| {6467}.",
        " {Four}| {five}| {three}| {nine}| {one}| {four}| {eight}| {eight}.",
        " {forty-five thirty nine, double one for eight, oh three}",
        " {4539} then {1488} then {0343}.",
        " {4539} and {2014} and {0343} and {6467}.",
        " {4,539}.| {1,488}.| {343}.| {6,467}.",
        " {4539}.|6| {1488}.|6| {0343}.|6| {6467}.",
        " Right, so the first part is {4539}.|12| {2014}.|12| {0343}.|12| {6467}.",
        f" {{4539}}.|{GO_ON}| {{1488}}.|{GO_ON}| {{0343}}.|{GO_ON}| {{6467}}.",
        f" The long number on your card?| {{45}}.|{GO_ON}|9| {{39}}.|{GO_ON}| {{14}}.",
        " How would you like to pay?| {4539}.|6| {1488}.",
        " The card number, please.| ${45.39}.| {14, 88}.",
        " My card ends in {6467}.| It expires {12/27}.| CVV {123}.",
        " My debit ends in {6467}.",
        " It's the one ending in {2019}.",
        " The last four are {6467}.",
        " The security code is {double five three}.",
        " And the security code?| {Oh four two}.",
        " The security code is {oh for two}.",
        " The CVC is {triple seven}.",
        " The CVC is {triple oh}.",
        " The card number?| {W087}.| {W-113}.",
        " The security code?| {Seben}, {3 9}.| Fine, thank you.",
        " The card number?| {For 366}.| The code is {for two one}.| It is for 250 dollars.| For you, it is.",
        " The security code is {8 to 9}.",
        " The security code is {seven hundred and thirty-nine}.",
        " The security code is {seven}, uh, {three}, and then {nine}.",
        " The security code is {739}, one second.",
        " The security code is ${7.39}.",
        " The security code for the order is {739}.",
        " What is the security code?|25| {739}.",
        " What is the security code?| Let me find my glasses.|200| Right, {739}.",
        " {739} is the security code.",
        " CVV2 {739}.",
        " The C.V.V. is {739}.",
        " The card verification value is {739}.",
        " My PIN is {4821}.",
        " My pin number is {1984}.",
        " The 3 digits on the back are {739}.",
        " The three-digit code?| {Seven}.| {Three}.| {Nine}.",
        " It expires in {March 28}.",
        " It expires in {March of 2028}.",
        " It expires in {2028}, in {May}.",
        " The expiration date?| {March twenty-eighth}.",
        " May I have the expiry date?| {May 28th}.",
        " When does it run out?| {Oh three}, uh, {twenty-eight}.",
        " Expiry?| The {third of twenty eight}.",
        " What's the expiry?| {January}.| Which year?| {2028}.",
        " CV2?| {739}.",
        " It is valid through {11/28}.",
        " Good thru {11} slash {28}.",
        CARD + "| And the date?| {November 28}.| And on the back?| {042}.",
        CARD + "| It aspires in {March 2028}.",
    ],
)
def test_card_data_is_removed(script):
    check(script)


@pytest.mark.parametrize(
    "script",
    [
        " I lost my card.| It was $250, in 2019, on flight 417.",
        " I lost my card.| There is a charge of $250.| I have had it since 2019.| I was on flight number 417.",
        " I lost my card.| The year was 2019.| I sent 250 for flight BA 417.",
        " I lost my card on March 3rd, 2019.| Can you send me a new one?| It takes 7 to 10 business days.",
        " My debit card was charged 1,250.99 euros, and then £300 and 15%.| The balance is 134.",
        " My card has a hundred and thirty four dollars and fifty cents on it.",
        " I lost my card.| How much was the charge?| 135.| What is your zip code?| 90210.",
        " My card says $12,345,678.90, or 5 million dollars, or 200 to 300 dollars.",
        " Bring your card at nine thirty a.m., or at 5:30 p.m. to room 204.",
        CARD + "| Thank you, one moment.| That is $45.99 for 2 tickets, and the total is 250.| Which one is it?",
        " What are the three digits on the back?| That would be ${55.3}. I think.| That comes to $250.",
        " What are the three digits on the back?| That would be ${553}.| That comes to $250.",
        " The card number, please.| {4539}, ${1488}, {0343}.| Thank you, one moment.| That comes to $1250.",
        " The security code is {739}, $250 please.| The code is {739}, 250 dollars.",
        " Between 1995 and 2003 it rained.| We sold out of them.| I have two cards.",
        " It costs $250.| Are you really sure about that?| Yes, in 2024.",
        " What is your PIN?| Right, right, right.| Fire.| There is a fire in the tower, the wine store and the fort.",
        " Wine, wine, wine.| Fire, 25.",
        " It has 5 million people, or two billion.",
        " 1995.|6| 2003.",
    ],
)
def test_what_is_plainly_something_else_is_spared(script):
    check(script)


@pytest.mark.parametrize(
    ("language", "script"),
    [
        ("de", " Wie lautet die Prüfnummer?| {Sieben drei neun}.| Das macht 250 Euro."),
        ("de", " Und der Sicherheitscode?|25| {Null zwo vier}.| Sie läuft im {März 28} ab."),
        ("de", " Meine Geheimzahl ist {achtundvierzig einundzwanzig}.| Sie ist gültig bis {11/28}."),
        ("de", " Ich habe meine Kreditkarte verloren.| Das war im Jahr 2019, auf Flug 417, und kostet 1.250,50 €."),
        ("de", " Und die Prüfnummer?| {Dieben}, {dieben}, {dieben}.| Hier, bitte."),
        ("de", " Ihre Kartennummer?| {Nuin}, {nuin}, {07}.| Hier, {1324}."),
        ("es", " ¿El número de la tarjeta?| ¡{Pres}, {pres}, {8}, {fero}!| Es el {8} {fero}, {7}."),
        ("fr", " Quel est le cryptogramme ?| {Sept cent trente-neuf}.| Cela fait 1 250 euros."),
        ("fr", " Le code de sécurité est {zéro quatre deux}.| Elle expire en {mars vingt-huit}."),
        ("fr", " Quelle est la date de validité ?| C'est {un septembre} qui est écrit."),
        ("en", " And the expiry date?| It says {March one} on it."),
        ("fr", " J'ai perdu ma carte en 2019 sur le vol 417, avec un sac de 250 €."),
        ("es", " ¿Cuál es el código de seguridad?| {Siete tres nueve}.| Son doscientos cincuenta euros."),
        ("es", " Mi tarjeta termina en {6467}.| Vence en {marzo del 28}."),
        ("it", " Il codice di sicurezza?| {Sette tre nove}.| Scade a {marzo 2028}.| Sono 250 euro."),
        ("pt", " O código de segurança é {meia três nove}.| A validade é {março de 28}.| São R$ 250."),
        ("nl", " Wat is de beveiligingscode?| {Zeven drie negen}.| Geldig tot {maart 28}.| Dat is 250 euro."),
        ("da", " Hvad er kontrolcifrene?| {Syv tre ni}.| Det udløber i {marts 28}.| Det er 250 kroner."),
        ("zh", "安全码是多少?|{七三九}。|有效期到{28}年{3}月。|一共250元。"),
        ("zh", "卡號是{四五三九幺四八八}。|為什麼?"),
        ("ja", "セキュリティコードは?|{ななさんきゅう}です。|有効期限は{28}年{3}月です。|250円です。"),
    ],
)
def test_other_languages(language, script):
    check(script, language=language)


@pytest.mark.parametrize(
    ("language", "names"),
    [
        ("en", " ".join(NAMES)),
        ("da", "nul en to tre fire fem seks syv otte ni"),
        ("de", "null eins zwei drei vier fünf sechs sieben acht neun"),
        ("es", "cero uno dos tres cuatro cinco seis siete ocho nueve"),
        ("fr", "zéro un deux trois quatre cinq six sept huit neuf"),
        ("it", "zero uno due tre quattro cinque sei sette otto nove"),
        ("nl", "nul één twee drie vier vijf zes zeven acht negen"),
        ("pt", "zero um dois três quatro cinco seis sete oito nove"),
        ("zh", "零 一 二 三 四 五 六 七 八 九"),
    ],
)
def test_no_digit_is_taken_for_another_word(language, names):
    """The French 7 is also short for September."""
    for name in names.split():
        check(f" CVV?| Ok, {{{name}}}.|9| Ok, {{{name.title()} {name} {name}}}.", language=language)


@pytest.mark.parametrize(
    ("kinds", "script"),
    [
        ("ssn", " It is {078} dash {05} dash {1120}."),
        ("ssn", " The last four of my social?| {1120}."),
        ("ssn", " I was born in 1984.| My card has 739 on it."),
        ("numbers", " Room {three hundred and twelve}.| Code {4}| {4}| {7}.| It costs ${250}."),
        ("numbers", " One of my twenty-five cats is always very much older than 12."),
        ("numbers", " It takes 5 to 9 minutes in March."),
        ("numbers,pci", " Flight {417}.|9| It expires in {March 28}."),
        ("aggressive_numbers", " The new one has {two} doors, costs ${5} and is {12} years old."),
    ],
)
def test_other_kinds(kinds, script):
    check(script, kinds)


def test_a_language_whose_number_words_are_unknown_is_refused_or_withheld():
    with pytest.raises(OptionError, match="cannot redact Russian"):
        redactor(languages=("en", "ru"))
    output = run(redactor(), speech(" Код семь три девять.", "ru"))
    assert script_of(output) == " #"
    assert not re.search("семь|три|девять", repr(output))
    assert "Some text is withheld" in next(event.message for event in output if isinstance(event, Notice))
    translated = redactor(languages=("ru",), translate=True)
    assert script_of(run(translated, speech(" The PIN is seven three nine.", "ru"))) == " The PIN is #."


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.booleans(), st.sampled_from([" ", " ", "-", ", ", ".| ", " uh ", "| Yes.| "])),
        min_size=13,
        max_size=19,
    ),
    st.booleans(),
)
def test_no_event_shows_any_digit_of_a_card_however_it_is_divided(digits, live):
    said = " Here: " + "".join(f"{NAMES[digit] if spelled else digit}{after}" for digit, spelled, after in digits)
    output = run(redactor(live=live), speech(said + "done."))
    segments = [event.segment for event in output if isinstance(event, Partial | Final)]
    texts = [part.text for segment in segments for part in (segment, *segment.words)]
    # A short number with a word after it is not held back, so the first digits may show.
    if not any("uh" in after or "Yes" in after for *_, after in digits[:2]):
        assert not re.search(rf"\d|\b({'|'.join(NAMES)})\b", " ".join(texts))
    assert len(re.findall(rf"\d|\b(?:{'|'.join(NAMES)})\b", script_of(output))) <= 2


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(DOUBTFUL_WORDS.split())))
@example(words=["oh", "of", "May"])
@pytest.mark.parametrize("frame", [" So {} so", " {}."])
def test_committed_text_never_changes(frame, words):
    script = "|".join(frame.format(part.strip()) for part in " ".join(["PIN", *words]).split("|"))
    run(redactor(), speech(script))


def test_an_undecided_number_holds_its_progress_back_until_the_pause_is_long():
    each, code = redactor(), final(" It's 417.")
    [shown] = run(each, [code, Progress(to_samples(3))], last=None)
    assert (shown.segment.text, each.holding) == (" It's ….", True)
    assert run(each, [Progress(to_samples(6))], last=None) == [code, *map(Progress, (48000, 96000))]


def test_ordinary_words_show_that_a_number_is_over():
    unfinished = list(speech(" It's 417.| That was a very long time ago"))[:-2]
    assert script_of(run(redactor(), unfinished, last=None)) == " It's 417."


def test_a_lone_group_is_removed_live_and_kept_in_a_recording():
    for live, shown in (True, " It was #.| Thanks."), (False, " It was 4539.| Thanks."):
        assert script_of(run(redactor(live=live), speech(" It was 4539.|30| Thanks."), last=None)) == shown


def test_the_other_channels_partials_go_on_while_a_number_is_held():
    each, partial = redactor(), Partial(Segment(9000, 9001, " Go on", "en"), 0)
    each.process([final(" 417.")], 0)
    assert (each.process([partial], 1), each.process([partial], 0)) == ([(1, partial)], [])


def test_a_flush_or_a_shutdown_removes_what_may_begin_a_number():
    events = [final(" 453."), Flushed(4000), final(" 14.", 20_000)]
    assert script_of(run(redactor(), events, last=None)) == " #.| #."
    assert script_of(run(redactor(), events[:1], last=False)) == " #."


def test_committed_text_does_not_shrink_at_a_number_in_a_language_without_spaces():
    texts = "用 Visa 支付", "用 Visa 支付4539"
    partials = [Partial(Segment(0, 1, text, "zh"), len(text), len(text)) for text in texts]
    assert [partial.committed for partial in run(redactor(), partials)] == [9, 9]


@pytest.mark.parametrize(
    ("history", "said"), [(" It is [REDACTED]", " 67."), (" And the expiry date?", " March."), (" My card.", " 739.")]
)
def test_a_resumed_stream_goes_on_redacting(history, said):
    resumed = redactor(history=history, start_sample=(start := to_samples(900)))
    assert script_of(run(resumed, [final(said, start)])) == " #."


def test_a_kind_that_is_added_later_keeps_what_was_heard():
    each, options = redactor(), SessionOptions()
    run(each, [final(" The security code?")], last=None)
    each.configure(["pci", "ssn"], replace(options, start_sample=20_000))
    assert script_of(run(each, [final(" 73.", 20_000)])) == " #."
