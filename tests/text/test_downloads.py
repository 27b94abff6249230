import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tutorial_lib.cli.main import main
from tutorial_lib.text import _downloads as downloads
from tutorial_lib.text._downloads import DataSet, RemoteFile, data_folder, fetch
from tutorial_lib.text.corpora import default_corpus

BODY = b"a line of text\n" * 100


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = BODY.upper() if self.path == "/wrong" else BODY
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:99] if self.path == "/short" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Replace every data set with one file on a loopback server; gives the list of requests."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def point_at(route):
        url = f"http://127.0.0.1:{server.server_port}{route}"
        remote = RemoteFile("set/text.txt", url, hashlib.sha256(BODY).hexdigest())
        for name in downloads.DATA_SETS:
            monkeypatch.setitem(downloads.DATA_SETS, name, DataSet("Free to use.", (remote,)))
        monkeypatch.delenv("TUTORIAL_LIB_OFFLINE")
        return server.requests

    monkeypatch.setenv("TUTORIAL_LIB_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield point_at
    server.shutdown()
    server.server_close()


def test_command_downloads_once_and_prints_the_path(serve, tmp_path, capsys):
    requests = serve("/good")
    path = tmp_path / "set" / "text.txt"
    for _ in range(2):
        assert main(["download", "multi30k"]) == 0
        out, err = capsys.readouterr()
        assert out == f"{path}\n"
        assert "Free to use." in err
    assert path.read_bytes() == BODY
    assert requests == ["/good"]


def test_default_corpus_downloads_silently(serve, capsys):
    serve("/good")
    assert default_corpus().text == BODY.decode()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("route", "cause"), [("/wrong", "wrong checksum"), ("/short", "99 bytes"), ("/gone", "404")]
)
def test_bad_download_is_refused_and_leaves_no_file(route, cause, serve, tmp_path, capsys):
    serve(route)
    assert main(["download", "tinyshakespeare"]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert default_corpus(quiet=True).name == "python-docs"
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_offline_makes_no_request(serve, monkeypatch):
    requests = serve("/good")
    monkeypatch.setenv("TUTORIAL_LIB_OFFLINE", "1")
    with pytest.raises(OSError, match="TUTORIAL_LIB_OFFLINE"):
        fetch("multi30k")
    assert requests == []


def test_an_edited_file_is_refused_and_kept(serve):
    serve("/good")
    [path] = fetch("multi30k")
    path.write_bytes(b"my edits")
    with pytest.raises(OSError, match="text.txt has the wrong checksum"):
        fetch("multi30k")
    assert path.read_bytes() == b"my edits"


def test_unknown_data_set():
    with pytest.raises(ValueError, match="tinyshakespeare or multi30k"):
        fetch("other")


def test_data_folder_is_the_variable_then_the_checkout_then_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_LIB_DATA", "mine")
    assert data_folder() == Path.cwd() / "mine"
    monkeypatch.delenv("TUTORIAL_LIB_DATA")
    monkeypatch.setattr(downloads, "__file__", str(tmp_path / "tutorial_lib/text/_downloads.py"))
    (tmp_path / "data").mkdir()
    assert "tutorial-lib" in data_folder().parts
    (tmp_path / "pyproject.toml").touch()
    assert data_folder() == tmp_path.resolve() / "data"
