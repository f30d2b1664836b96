"""A run whose data and output are under gs://, on a storage emulator on loopback."""

import io
import json
import signal

import pytest
import requests
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from helpers import as_flags
from PIL import Image
from processes import Launch, free_port

pytestmark = pytest.mark.slow

# Orbax's first way to ask what kind of bucket this is has no emulator. Its second one has.
PRELUDE = """
import fsspec
from orbax.checkpoint._src.path import gcs_utils
fsspec.config.conf["gcs"] = fsspec.config.conf["gs"] = {"token": "anon"}
gcs_utils._get_storage_control_client = lambda: None
"""


@pytest.fixture
def emulator(monkeypatch):
    plain_download = objects.download

    def download(request, response, storage, *others, **keywords):
        """The real service names the generation, which TensorStore needs to rewrite a file."""
        plain_download(request, response, storage, *others, **keywords)
        if response.status < 300:
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = found["generation"]

    monkeypatch.setattr(objects, "download", download)
    port = free_port()
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
        yield f"127.0.0.1:{port}"


def test_a_run_trains_resumes_and_keeps_its_whole_log(emulator, tmp_path):
    url, web = f"http://{emulator}", requests.Session()
    web.trust_env = False
    environment = {
        **dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), url),
        **dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"), emulator),
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "no_proxy": "127.0.0.1",
    }
    for index in range(20):
        Image.new("RGB", (8, 8), (255 * (index % 2), index, 0)).save(file := io.BytesIO(), "PNG")
        query = {"uploadType": "media", "name": f"photos/{index % 2}/{index}.png"}
        sent = web.post(
            f"{url}/upload/storage/v1/b/bucket/o",
            file.getvalue(),
            params=query,
            headers={"Content-Type": "image/png"},
        )
        sent.raise_for_status()
    changes = {"num_epochs": 12, "batch_size": 8, "model.width": 2, "checkpoint_seconds": 0}
    flags = [
        "--config=custom/mixup",
        "--data_dir=gs://bucket/photos",
        "--output_dir=gs://bucket/run",
        *as_flags(changes),
    ]

    def launch(*more):
        return Launch(tmp_path / "log", [*flags, *more], prelude=PRELUDE, environment=environment)

    first = launch()
    first.wait_until(lambda: "epoch  2/" in first.output)
    first.process.send_signal(signal.SIGTERM)
    assert "Saved step" in first.ends_with(143)
    assert "Resuming from step" in launch("--config.checkpoint_seconds=None").ends_with(0)
    assert "calibrated" in launch("--eval_only").ends_with(0)

    names = [item["name"] for item in web.get(f"{url}/storage/v1/b/bucket/o").json()["items"]]
    log = web.get(f"{url}/download/storage/v1/b/bucket/o/run%2Fmetrics.jsonl?alt=media").text
    assert [json.loads(line)["epoch"] for line in log.splitlines()] == list(range(1, 13))
    assert sum("tfevents" in name for name in names) == 12 + 1  # the last has the results
    assert (
        len({name.split("/")[2] for name in names if name.startswith("run/checkpoints/")} - {""})
        == 3
    )
    assert {"run/results.json", "run/report.html", "run/predictions/test.npz"} < set(names)
