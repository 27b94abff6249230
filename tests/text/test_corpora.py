import hashlib
from collections import Counter

import pytest

from tutorial_lib.text.corpora import Corpus, default_corpus, load_corpus, named_corpus


@pytest.fixture
def no_data(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_LIB_DATA", str(tmp_path))


def test_digest_is_the_sha256_of_the_text():
    text = "ü🙂x" * 400_000
    assert Corpus("long", text).digest == hashlib.sha256(text.encode()).hexdigest()


def test_default_is_shakespeare_when_present(shakespeare, capsys):
    corpus = load_corpus()
    assert (corpus.name, len(corpus.text)) == ("tinyshakespeare", 1_115_394)
    assert capsys.readouterr().err == ""


def test_fallback_says_so_in_one_line(no_data, capsys):
    assert default_corpus().name == "python-docs"
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "python-docs" in err and "TUTORIAL_LIB_OFFLINE" in err


def test_quiet_fallback(no_data, capsys):
    assert load_corpus(quiet=True).name == "python-docs"
    assert capsys.readouterr().err == ""


def test_fallback_repeats_no_paragraph():
    text = named_corpus("python-docs").text
    assert len(text) > 300_000
    assert max(Counter(text.split("\n\n")).values()) == 1


def test_a_named_corpus_or_file_never_falls_back(no_data, tmp_path):
    with pytest.raises(OSError, match="tinyshakespeare.txt is missing"):
        named_corpus("tinyshakespeare")
    with pytest.raises(FileNotFoundError):
        load_corpus([tmp_path / "typo.txt"])
    with pytest.raises(ValueError, match="'other'"):
        named_corpus("other")


def test_own_files_are_named_without_their_folder(tmp_path):
    paths = [tmp_path / name for name in ["a.txt", "b", "c", "d", "python-docs"]]
    for path in paths:
        path.write_bytes(b"caf\xe9")
    assert load_corpus(paths[0], "cp1252") == Corpus("a.txt", "café")
    assert load_corpus(paths, "cp1252").name == "a.txt, b, c and 2 more"
    assert load_corpus(paths[-1], "cp1252").name == "./python-docs"
