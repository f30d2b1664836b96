"""The classifier that a post-hoc method makes of another."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from calib_jax.errors import InputError
from calib_jax.models import Classifier
from calib_jax.models.composites import Composite
from calib_jax.models.forward_pass import Variables
from calib_jax.posthoc.contract import FittingData, Posthoc, Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class PosthocClassifier(Composite):
    """Its variables are those of the `source`, and the method's state as `posthoc`."""

    source: Classifier
    method: Posthoc

    @property
    def is_traceable(self) -> bool:
        return self.source.is_traceable

    def in_float32(self) -> Self:
        return dataclasses.replace(self, source=self.source.in_float32())

    def fitted(self, source_variables: Variables, data: FittingData) -> Variables:
        state = self.method.fit(data)
        if not isinstance(state, Mapping):
            raise InputError(f"posthoc: fit must return a dict of arrays, not {state!r:.80}.")
        for name, value in state.items():
            if not isinstance(name, str) or np.asarray(value).dtype.kind not in "biuf":
                raise InputError(f"posthoc: fit must return arrays by name, but {name!r} is not.")
        in_32_bits = {name: np.asarray(jnp.asarray(x)) for name, x in state.items()}
        return {"source": source_variables, "posthoc": in_32_bits}

    def member_logits(
        self, variables: Variables, inputs: ArrayLike, key: jax.Array | None = None
    ) -> jax.Array:
        source = Source(self.source, variables.get("source", {}), key)
        logits = self.method.logits(variables.get("posthoc", {}), source, jnp.asarray(inputs))
        return jnp.asarray(logits)[None]

    def features(self, variables: Variables, inputs: ArrayLike) -> jax.Array:
        return self.source.features(variables.get("source", {}), inputs)
