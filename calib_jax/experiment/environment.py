"""The software and hardware under a run: what config.json records, and advice on problems."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import jax

from calib_jax._utils import tracebacks
from calib_jax._utils.storage import Json

_PACKAGES = ("calib-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_NVIDIA_DEVICES = Path("/dev")
_MEMORY_ADVICE = (
    "The device ran out of memory. To use less in training, set slices_at_once=1, a smaller "
    "micro_batch_size, dtype=bfloat16 or model.remat=True. In evaluation, lower "
    "evaluation.batch_size. To keep the data off the device, set data.streaming=True. If other "
    "programs share the GPU, set XLA_PYTHON_CLIENT_PREALLOCATE=false."
)


def describe() -> Json:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        for installed in importlib.metadata.distributions(name=package):  # none in a bare checkout
            versions[package] = installed.version
    device = jax.devices()[0]
    devices = {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()}
    return {"versions": versions, "devices": {**devices, "hosts": jax.process_count()}}


def unused_gpu_warnings() -> Iterator[str]:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_unintended = jax.default_backend() == "cpu" and not (is_hidden or os.getenv("JAX_PLATFORMS"))
    if is_unintended and any(_NVIDIA_DEVICES.glob("nvidia[0-9]*")):
        yield (
            "This machine has an NVIDIA GPU, but JAX can't see it, so the run uses the CPU. "
            "Install the cuda extra, or cuda12 for a driver before 580 or a V100. To choose the "
            "CPU, set JAX_PLATFORMS=cpu."
        )


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    """Adds a note that names the keys to change. The error keeps its type for handlers."""
    try:
        yield
    except Exception as error:
        if tracebacks.is_out_of_device_memory(error):
            error.add_note(_MEMORY_ADVICE)
        raise
