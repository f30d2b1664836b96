"""Downloads from a server on loopback that also cuts the connection and serves wrong bytes."""

import hashlib
import http.server
import io
import threading
import time
import zipfile
from concurrent import futures

import pytest
from helpers import save_classes

from calib_jax.data import downloads, read_dataset
from calib_jax.errors import InputError

WNIDS = {"n01000001": "red", "n01000002": "blue"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small Tiny-ImageNet. Set its `fault`; `requests` counts them."""
    source = tmp_path / "source"
    for part in ("train", "val"):
        save_classes(source / "tiny-imagenet-200" / part, WNIDS)
    (source / "tiny-imagenet-200/wnids.txt").write_text("\n".join(WNIDS))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for path in source.rglob("*"):
            archive.write(path, path.relative_to(source))
    content = file.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(404 if self.server.fault == "gone" else 200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            time.sleep(0.2)
            self.wfile.write(
                {"cut": content[:500], "wrong": content[::-1]}.get(self.server.fault, content)
            )

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.fault, running.requests, running.content = None, 0, content
        url = f"http://127.0.0.1:{running.server_port}/tiny-imagenet-200.zip"
        file = downloads.Download(
            url, f"md5:{hashlib.md5(content).hexdigest()}", "tiny-imagenet-200"
        )
        monkeypatch.setattr(downloads, "DOWNLOADS", {"tiny_imagenet": [file]})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def fetch(tmp_path):
    return read_dataset("tiny_imagenet", tmp_path / "data", download_data=True)


def kept(tmp_path):
    return [path.name for path in (tmp_path / "data").iterdir() if path.suffix != ".lock"]


def test_nothing_is_fetched_unless_asked(server, tmp_path):
    with pytest.raises(InputError, match="--download_data"):
        read_dataset("tiny_imagenet", tmp_path / "data")
    assert server.requests == 0 and not (tmp_path / "data").exists()


def test_two_at_once_fetch_once_with_progress(server, tmp_path, capsys):
    with futures.ThreadPoolExecutor() as pool:
        assert [len(x.train) for x in pool.map(fetch, [tmp_path] * 2)] == [4, 4]
    assert len(fetch(tmp_path).test) == 4
    assert (server.requests, kept(tmp_path)) == (1, ["tiny-imagenet-200"])
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "failed"), ("wrong", "wrong hash"), ("gone", "404")]
)
def test_a_fault_keeps_nothing_and_the_next_try_works(fault, cause, server, tmp_path):
    server.fault = fault
    with pytest.raises(InputError, match=cause):
        fetch(tmp_path)
    assert kept(tmp_path) == []
    server.fault = None
    assert len(fetch(tmp_path).train) == 4


def test_what_a_killed_download_left_is_cleared(server, tmp_path):
    save_classes(
        tmp_path / "data/.tiny-imagenet-200.zip.partial/tiny-imagenet-200/train", {"n0": 0}
    )
    assert fetch(tmp_path).class_names == tuple(WNIDS)
    assert kept(tmp_path) == ["tiny-imagenet-200"]


@pytest.mark.parametrize("is_whole", [True, False])
def test_an_archive_that_is_there_is_used_if_whole_and_never_replaced(is_whole, server, tmp_path):
    (tmp_path / "data").mkdir()
    content = server.content if is_whole else server.content[:100]
    (tmp_path / "data/tiny-imagenet-200.zip").write_bytes(content)
    assert len(fetch(tmp_path).train) == 4
    assert server.requests == (not is_whole)
    assert (tmp_path / "data/tiny-imagenet-200.zip").read_bytes() == content
