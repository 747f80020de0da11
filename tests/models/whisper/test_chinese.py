import pytest

from whisper_live.recognition.chinese import in_script, pieces_in_script
from whisper_live.recognition.languages import language_code, language_name, language_tag
from whisper_live.session.options import SessionOptions

SPELLINGS = {
    "zh-CN": ["zh-CN", "zh_cn", "zh-Hans", "zh-Hans-HK", "zh-SG", "cmn-Hans-CN", "Simplified Chinese"],
    "zh-TW": ["zh-TW", "zh-Hant", "cmn-Hant-TW", "traditional chinese"],
    "zh-HK": ["zh-HK", "zh-Hant-HK", "zh-MO"],
    "zh": ["zh", "Chinese", "mandarin"],
    "en": ["en-HK", "English"],
    None: ["auto", ""],
}


@pytest.mark.parametrize("tag", SPELLINGS)
def test_only_chinese_keeps_the_script_of_its_spelling(tag):
    assert {language_tag(spelling) for spelling in SPELLINGS[tag]} == {tag}
    if tag:
        assert language_tag(language_name(tag)) == tag
        assert language_code(tag) == tag[:2]


def test_a_tag_in_the_options_becomes_a_code_and_a_script():
    options = SessionOptions(languages=("en", "zh-TW", "zh"))
    assert (options.languages, options.chinese_script) == (("en", "zh"), "zh-TW")


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        ("zh-CN", "项目开始 OK 里面"),
        ("zh-TW", "項目開始 OK 裡面"),
        ("zh-HK", "項目開始 OK 裏面"),
        ("zh", "項目开始 OK 里面"),
    ],
)
def test_mixed_text_gets_one_script(tag, text):
    assert in_script("項目开始 OK 里面", tag) == text


def test_a_character_is_converted_with_its_neighbours():
    assert pieces_in_script(["头", "发", "出", "发"], "zh-TW") == ["頭", "髮", "出", "發"]
