"""Downloads from a server on loopback that also cuts the connection and serves wrong bytes."""

import errno
import fcntl
import hashlib
import http.server
import io
import threading
import time
import zipfile
from concurrent import futures

import pytest
from helpers import save_classes

from calib_jax.data import read_dataset
from calib_jax.data.readers import downloads, transfers
from calib_jax.errors import InputError
from calib_jax.training.run_writer import RunWriter

WNIDS = {"n01000001": "red", "n01000002": "blue"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small Tiny-ImageNet. Set its `fault` or its next `faults`, and count `requests`."""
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
            self.server.agents.add(self.headers["User-Agent"])
            fault = self.server.faults.pop(0) if self.server.faults else self.server.fault
            asked = self.headers.get("Range", "") if self.server.has_ranges else ""
            start = int(asked.removeprefix("bytes=").removesuffix("-") or 0)
            self.server.starts.append(start)
            status = 416 if start >= len(content) else 206 if start else 200
            self.send_response({"gone": 404, "busy": 503}.get(fault, status))
            self.send_header("Content-Length", len(rest := content[start:]))
            if self.server.has_ranges:
                self.send_header("Accept-Ranges", "bytes")
            self.end_headers()
            time.sleep(0.2 if fault is None else 0)
            self.wfile.write({"cut": rest[:500], "wrong": rest[::-1]}.get(fault, rest))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.fault, running.requests, running.content = None, 0, content
        running.faults, running.starts, running.agents, running.has_ranges = [], [], set(), False
        monkeypatch.setattr(transfers, "PAUSES", (0.01, 0.01))
        monkeypatch.setattr(transfers, "_CHUNK_BYTES", 100)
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
    with pytest.raises(InputError, match="`download_data=True`"):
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


def test_a_busy_server_is_asked_again_by_name_and_a_refusal_is_final(server, tmp_path):
    server.faults = ["gone"]
    with pytest.raises(InputError, match="404"):
        fetch(tmp_path)
    server.faults = ["busy", "cut"]
    assert len(fetch(tmp_path).train) == 4 and server.requests == 4
    assert [agent.split()[0] for agent in server.agents] == ["calib-jax"]


def test_a_cut_download_continues_for_as_long_as_it_gets_further(server, tmp_path):
    server.has_ranges, server.fault = True, "cut"
    assert len(fetch(tmp_path).train) == 4
    assert server.starts == list(range(0, len(server.content), 500)) and server.requests > 3


def test_the_next_command_continues_a_failed_download(server, tmp_path):
    server.has_ranges, server.faults = True, ["cut", "busy", "busy"]
    with pytest.raises(InputError, match="The next attempt continues it"):
        fetch(tmp_path)
    assert len(fetch(tmp_path).train) == 4
    assert (server.starts[-1], kept(tmp_path)) == (500, ["tiny-imagenet-200"])


@pytest.mark.parametrize("size", [100, 10**5])
def test_a_wrong_beginning_is_fetched_again(size, server, tmp_path):
    server.has_ranges = True
    (tmp_path / "data").mkdir()
    (tmp_path / "data/.incomplete.tiny-imagenet-200.zip").write_bytes(b"x" * size)
    assert len(fetch(tmp_path).train) == 4 and server.starts == [size, 0]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_file_system_without_locks_gets_a_warning(number, server, tmp_path, monkeypatch, capsys):
    def refuse(*arguments):
        raise OSError(number, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed/tiny-imagenet-200.zip").write_bytes(server.content)
    with RunWriter(tmp_path / "run").locked():
        assert len(fetch(tmp_path).train) == 4
        assert len(read_dataset("tiny_imagenet", tmp_path / "packed").train) == 4
    assert capsys.readouterr().err.count("can't be locked") == 3
