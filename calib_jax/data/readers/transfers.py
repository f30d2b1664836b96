"""Fetches one large file over HTTP, through dropped connections and busy servers."""

import time
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tqdm import tqdm

from calib_jax._utils.text import warn

PAUSES = (1, 2, 4, 8)  # seconds, between attempts that get no further
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**16
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


def transfer(url: str, file: Path) -> None:
    """Appends to `file` what it still lacks, if the server allows that, and otherwise rewrites it.

    After an `OSError`, the file is left only if it can be continued.
    """
    import requests

    pauses, furthest, can_resume = list(PAUSES), _size(file), file.exists()
    while True:
        try:
            with _request(url, _size(file)) as response:
                if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return  # there is no more of it
                response.raise_for_status()
                is_the_rest = response.status_code == HTTPStatus.PARTIAL_CONTENT
                can_resume = is_the_rest or response.headers.get("Accept-Ranges") == "bytes"
                _save(response, file, _size(file) if is_the_rest else 0)
                return
        except requests.RequestException as error:
            if _size(file) > furthest and can_resume:
                pauses, furthest = list(PAUSES), _size(file)
            answer = error.response
            if not pauses or (answer is not None and answer.status_code not in _WORTH_RETRYING):
                if not can_resume:
                    file.unlink(missing_ok=True)
                raise
            warn([f"The download of {url} was interrupted. Trying again in {pauses[0]} s."])
            time.sleep(pauses.pop(0))


def _request(url: str, start: int) -> Any:
    import requests

    headers = {
        # Some hosts refuse the default agent of Python's clients.
        "User-Agent": "calib-jax (data set download)",
        "Accept-Encoding": "identity",  # so that ranges count the file's own bytes
    }
    if start:
        headers["Range"] = f"bytes={start}-"
    return requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)


def _save(response: Any, file: Path, start: int) -> None:
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    with (
        file.open("ab" if start else "wb") as output,
        tqdm(total=total, initial=start, unit="B", unit_scale=True) as progress,
    ):
        for chunk in response.iter_content(_CHUNK_BYTES):
            progress.update(output.write(chunk))


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
