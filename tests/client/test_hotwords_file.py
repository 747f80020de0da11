"""Files of hotwords, as people type them and spreadsheets save them."""

import pytest

from whisper_live.cli.hotwords_file import read_hotwords
from whisper_live.errors import OptionError
from whisper_live.recognition.terms import TermList

PLAIN = ("Zoë", '"Smith, John"', "C#")
WEIGHTED = ('"Zoë":2', '"Smith, John":1.5', "C#")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text", "entries"),
    [
        ("a.txt", '# People, mostly\nZoë  # with dots\n\n  "Smith, John"\nC#\n', PLAIN),
        ("a.txt", "Zoë; “Smith, John”,\tC#", PLAIN),
        ("a.txt", 'Zoë:2\n"Smith, John":1.5\nC#\nZoë: 2', WEIGHTED),
        ("a.txt", "Word, Excel\nJohn 3:16\nBoeing, 747", ("Word", "Excel", "John 3:16", "Boeing", "747")),
        ("a.csv", 'Name\nZoë\n"Smith, John"\nC#\n', PLAIN),
        ("a.csv", 'Our staff,,\n,,\nid,Term,Notes\n1,Zoë,"Two\nlines"\n2,"Smith, John",\n3,C#,x\n,,\n', PLAIN),
        ("a.csv", 'Our staff\nMay 2026\n\nName\nZoë\n"Smith, John"\nC#\n', PLAIN),
        ("a.csv", "Excel\nWord\nTeams\n", ("Excel", "Word", "Teams")),
        ("a.csv", 'term,boost\nZoë,2\n"Smith, John",1.5\nC#,\n', WEIGHTED),
        ("a.csv", "sep=;\nMitarbeiter;Faktor\nZoë;2\nSmith, John;1,5\nC#;\n", WEIGHTED),
        ("a.txt", "Zoë\t2\nSmith, John\t1.5\nC#\n", WEIGHTED),
    ],
    ids=range(11),
)
def test_a_file_gives_its_terms_and_nothing_else(tmp_path, name, text, entries, encoding):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_hotwords(str(tmp_path / name)).entries == entries


def test_the_server_reads_the_entries_as_the_same_terms():
    assert TermList(", ".join(WEIGHTED)).terms == ["Zoë", "Smith, John", "C#"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"# none\n,,\n", "has no terms"), (b"PK\3\4\0\0", "is not text"), ("Иванов".encode("cp1251"), "code page")],
)
def test_a_file_without_readable_terms_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(OptionError, match=cause):
        read_hotwords(str(tmp_path / "a.csv"))
