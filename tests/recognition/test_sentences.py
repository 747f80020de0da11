import pytest

from whisper_live.recognition.sentences import ends_in_stop, ends_sentence, sentences_of
from whisper_live.recognition.text import overlap_errors, plain


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "I met Mr. Smith.| Ask Tom.| J. K. Rowling paid $3.50.| See No. 5 now.| No.| Well... Maybe"),
        ("en", 'He said "Stop."| Did he?| Acme Inc. is at example.com.| So am I.| Yes'),
        ("en", "It is 4539. 1488.| Thanks"),
        ("de", "Am 3. Oktober kam z.B. Dr. Müller.| Das ist Nr. 5 hier.| Gut"),
        ("fr", "M. Dupont est là.| Oui !| Il dit « Bon. »| Mme. Durand part"),
        ("es", "El Sr. Pérez y la Lic. Gómez.| ¿Qué?| Sí"),
        ("ru", "Это проф. Иванов.| Да"),
        ("zh", "你好。|今天很好\uff01|是吗"),
        ("hi", "यह है।| वह है"),
        ("ur", "یہ ہے\u06d4| وہ ہے"),
    ],
)
def test_sentences_end_at_stops_but_not_after_abbreviations(language, text):
    assert sentences_of(text.replace("|", ""), language) == [part.strip() for part in text.split("|")]


def test_a_title_has_a_stop_but_ends_no_sentence():
    assert ends_in_stop(" Mr.")
    assert not ends_sentence(" Mr.")
    assert not ends_sentence(" done.", " and")
    assert not any(map(ends_in_stop, ["", " so...", " so,"]))


def test_plain_text_keeps_the_vowels_that_are_marks():
    assert plain(" Don't, कि!") == " dont कि"


def test_the_overlap_ends_where_the_words_fit_best():
    errors = overlap_errors([" He", " hoped,"], [" he", " hopped", " there", " would"], [" there"])
    assert errors.index(min(errors)) == 2
