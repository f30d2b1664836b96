"""Tests run on four simulated CPU devices, and never look for a cluster or a cloud.

The core's tests also run without JAX. There, a test skips if it uses the `jax` fixture.
"""

import importlib.util
import json
import os
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # several workers' threads would fight for the cores
os.environ["MPLBACKEND"] = "Agg"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

import hypothesis
import pytest

if importlib.util.find_spec("jax"):
    from jax import config

    config.update("jax_num_cpu_devices", 4)
    config.update("jax_disable_most_optimizations", True)  # compiling is most of the tests' time
    config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folders(tmp_path_factory, monkeypatch):
    """Keeps tests away from the user's cache and data."""
    base = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("XDG_CACHE_HOME", str(base / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(base / "tensorflow_datasets"))


@pytest.fixture(autouse=True)
def printed_messages():
    """Prints what the library logs, as the commands do, so that `capsys` sees it."""
    from calib_jax.cli.console import Console

    with Console(flag_names=()).attached():
        yield


@pytest.fixture(scope="session")
def jax():
    """The JAX module, for those of the core's tests that need it."""
    return pytest.importorskip("jax")


@pytest.fixture(params=["numpy", "jit"])
def maybe_jit(request):
    """Runs a test twice: with a function as it is, and with it compiled by `jax.jit`."""
    return request.getfixturevalue("jax").jit if request.param == "jit" else lambda f, **_: f


@pytest.fixture
def optimized(jax):
    """Compiles as users' runs do, for tests of exact rounding or of long loops."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def compilations(jax):
    """A list that gains an entry whenever XLA is asked to compile."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, jax):
    """A small AutoLabel run and its results. Copy it before changing it."""
    from helpers import tiny_config

    import calib_jax

    folder = tmp_path_factory.mktemp("finished") / "run"
    config = tiny_config("autolabel", **{"num_epochs": 3, "evaluation.last_epochs": 2})
    return folder, calib_jax.train(config, folder)


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """Runs `calib-jax evaluate` in a new folder. It returns the JSON, or the error's message."""
    from calib_jax.cli import main

    def evaluate(*words):
        capsys.readouterr()
        status = main(["evaluate", *map(str, words), "--json"])
        shown = capsys.readouterr()
        assert status in (0, 2)
        return shown.err if status else json.loads(shown.out, parse_constant=pytest.fail)

    monkeypatch.chdir(tmp_path)
    return evaluate
