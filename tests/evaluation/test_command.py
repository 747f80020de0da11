"""`whisper-live evaluate`."""

import json
import shutil

import pytest

from tests.support import sample
from whisper_live.cli.hotwords_file import read_hotwords
from whisper_live.cli.main import main
from whisper_live.evaluation.report import Hearing, Trial, build_report


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """One recording whose transcript has a name that is not spoken."""
    monkeypatch.setenv("WHISPER_LIVE_THREADS", "1")
    shutil.copy(sample("sentence").path, tmp_path / "train.flac")
    (tmp_path / "train.txt").write_text("The morning train leaves the Staišun at 7.", "utf-16")
    return tmp_path


def test_the_models_and_files_that_work_are_reported_and_the_others_named(folder, tiny_files, capsys):
    (folder / "broken.mp3").write_text("no audio")
    (folder / "broken.txt").write_text("Never scored.")
    shutil.copy(sample("yes").path, folder / "alone.flac")
    (folder / "empty").mkdir()
    models, terms = f"tiny,{folder / 'empty'},{tiny_files.folder}", folder / "terms.txt"
    assert main(["evaluate", str(folder), "--model", models, "--json", "--missed_terms", str(terms)]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [(score["model"], score["error_rate"], score["length"]) for score in report["scores"]] == [
        ("tiny", 12.5, 8),
        (str(tiny_files.folder), 12.5, 8),
    ]
    assert report["scores"][0]["times_real_time"] > 0
    assert report["scores"][0]["files"][0]["differences"] == [
        {"before": "train leaves the", "reference": "staisun", "text": "station", "after": "at 7"}
    ]
    assert [each["significant"] for each in report["comparisons"]] == [False]
    assert ["broken.mp3" in report["failures"][0], "empty" in report["failures"][1]] == [True, True]
    assert "alone.flac is left out" in report["warnings"][0]
    assert read_hotwords(str(terms)).entries == ("Staišun",)


def test_live_on_a_server(folder, server_url, capsys):
    assert main(["evaluate", str(folder), "--url", server_url, "--live", "-l", "en"]) == 0
    printed = capsys.readouterr().out
    assert "transcribed live" in printed
    assert "final lag p50 / p95" in printed
    assert "12.50%" in printed
    assert "train leaves the [staisun -> station] at 7" in printed


def test_another_model_is_never_scored_under_the_name_that_was_asked_for(folder, server_url, capsys):
    assert main(["evaluate", str(folder), "--url", server_url, "--model", "small"]) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert "stood in for small" in printed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["nowhere"], "there is no folder"), (["--jobs", "0"], "--jobs"), (["--missed_terms", "no/x.txt"], "no folder")],
)
def test_a_mistake_is_named_at_once(folder, capsys, flags, message):
    assert main(["evaluate", str(folder), *flags]) == 1
    assert message in capsys.readouterr().err


def test_words_and_characters_are_reported_apart_and_every_model_is_normalised_alike():
    references = {f"en{at}": ("", "Mr. Grey has twenty cats") for at in range(12)} | {"zh": ("", "今天天气很好")}

    def trial(model, english, language):
        hearings = {name: Hearing(english, language, 3, ()) for name in references}
        return Trial(model, hearings | {"zh": Hearing("今天天氣很号。", "zh", 3, ())}, took_s=13)

    trials = trial("worse", "mister gray has 20 hats", "en"), trial("better", "Mister Gray has 20 cats.", None)
    report = build_report(references, trials, live=False)
    assert [(score.unit, round(score.error_rate), score.times_real_time) for score in report.scores] == [
        ("word", 20, 3),
        ("word", 0, 3),
        ("character", 17, 3),
        ("character", 17, 3),
    ]
    printed = "\n".join(report.lines(1))
    assert "better makes 12 errors fewer than worse. That is more than chance" in printed
    assert "worse and better make as many errors." in printed
