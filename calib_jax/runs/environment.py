"""The software and hardware that a run records in its config.json."""

import importlib.metadata
import platform

import jax

from calib_jax._files import Json

_PACKAGES = ("calib-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def describe() -> Json:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        for installed in importlib.metadata.distributions(name=package):  # none in a bare checkout
            versions[package] = installed.version
    device = jax.devices()[0]
    devices = {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()}
    return {"versions": versions, "devices": {**devices, "hosts": jax.process_count()}}
