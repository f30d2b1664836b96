"""The one way from a trained model to predictions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax.typing import ArrayLike

from calib_jax import metrics
from calib_jax._jax import placement, platforms
from calib_jax._jax.random_keys import step_key
from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.models.family import family_of, is_plain
from calib_jax.models.forward_pass import Variables, predict
from calib_jax.models.network import log_mean_probability

WEIGHTS = ("last", "best", "averaged")
_SAMPLES_AT_ONCE = 8  # bounds the memory of many samples


@dataclasses.dataclass(frozen=True)
class Classifier:
    """Turns a Linen model and its variables into predictions. Its methods work under `jax.jit`.

    A prediction is the mean probability of M members. A plain network is a single member, and
    BatchEnsemble and MIMO have several. With `num_samples` above 1, each member is instead the
    whole network with its `nn.Dropout` layers left on.

    Args:
      model: a Linen module, called as `model(x, train=False)` for logits.
      num_samples: the number of dropout samples, M. With 1, dropout is off.
      seed: with a sample's number, it decides that sample's masks. Every example gets the same
        masks, so a prediction doesn't depend on the rest of its batch.
      weights: which of a run's weights it is used with: "last", "best" or "averaged".

    Example:
      >>> from calib_jax import models
      >>> model, images = models.small(10, width=4, dropout_rate=0.1), jnp.ones((2, 8, 8, 3))
      >>> variables = model.init(jax.random.key(0), images)
      >>> Classifier(model, num_samples=5).member_logits(variables, images).shape
      (5, 2, 10)
    """

    model: nn.Module
    _: dataclasses.KW_ONLY
    num_samples: int = 1
    seed: int = 0
    weights: str = "last"

    def __post_init__(self) -> None:
        checks.integer("num_samples", self.num_samples, at_least=1)
        checks.choice("weights", self.weights, WEIGHTS)

    @property
    def is_plain(self) -> bool:
        """Whether a prediction is one pass through a network with an ordinary last layer."""
        return self.num_samples == 1 and is_plain(self.model)

    @property
    def has_uncertainties(self) -> bool:
        return not self.is_plain

    @property
    def is_traceable(self) -> bool:
        """Whether JAX can compile and differentiate it, which it can't with an outside model."""
        return True

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function that calls this classifier, if that is possible."""
        return placement.jit(function) if self.is_traceable else function

    def in_float32(self) -> Self:
        if getattr(self.model, "dtype", None) != jnp.bfloat16:
            return self
        return dataclasses.replace(self, model=self.model.clone(dtype=jnp.float32))

    def member_logits(
        self, variables: Variables, inputs: ArrayLike, key: jax.Array | None = None
    ) -> jax.Array:
        """Computes every member's logits.

        Args:
          variables: the model's variables.
          inputs: `[B, ...]`. Images are floats in [0, 1].
          key: a random key to draw the dropout masks from, in place of `seed`.

        Returns:
          `[M, B, K]` logits, in float32 or wider.
        """
        inputs = jnp.asarray(inputs)
        if self.num_samples == 1 and family_of(self.model).size > 1:
            return self.recorded(variables, inputs, "members")
        if self.num_samples == 1:
            return predict(self.model, variables, inputs)[None]
        base_key = step_key(jnp.uint32(self.seed), 0, "test-time dropout") if key is None else key

        def sample(number: jax.Array) -> jax.Array:
            sample_key = jax.random.fold_in(base_key, number)
            # One example at a time, so that a mask doesn't depend on an example's place.
            return jax.vmap(lambda x: self._with_dropout(variables, x[None], sample_key)[0])(inputs)

        numbers = jnp.arange(self.num_samples)
        if platforms.is_accelerator():
            return jax.lax.map(sample, numbers, batch_size=_SAMPLES_AT_ONCE)
        several = jax.jit(jax.vmap(sample))  # so that it is traced once for each size
        starts = range(0, self.num_samples, _SAMPLES_AT_ONCE)
        return jnp.concatenate([several(numbers[x : x + _SAMPLES_AT_ONCE]) for x in starts])

    def logits(
        self, variables: Variables, inputs: ArrayLike, key: jax.Array | None = None
    ) -> jax.Array:
        """Computes the prediction.

        Args:
          variables, inputs, key: as for `member_logits`.

        Returns:
          `[B, K]`: a single member's own logits, or the logarithm of several members' mean
          probability. Either way, softmax gives the predicted probabilities.
        """
        members = self.member_logits(variables, inputs, key)
        return members[0] if len(members) == 1 else log_mean_probability(members)

    def uncertainties(self, variables: Variables, inputs: ArrayLike) -> dict[str, jax.Array]:
        """Computes the measures of uncertainty that the prediction alone doesn't give.

        Args:
          variables, inputs: as for `member_logits`.

        Returns:
          `[B]` arrays by name: "disagreement" and "mutual_information" if there are several
          members, and SNGP's "variance". For a plain network it is empty.
        """
        probs, measures = jax.nn.softmax(self.member_logits(variables, inputs)), {}
        if len(probs) > 1:
            measures["disagreement"] = metrics.disagreement(probs)
            measures["mutual_information"] = metrics.mutual_information(probs)
        for name in family_of(self.model).uncertainties:
            measures[name] = self.recorded(variables, inputs, name)
        return measures

    def recorded(self, variables: Variables, inputs: ArrayLike, name: str) -> jax.Array:
        """Computes a value that a layer records with `self.sow("intermediates", name, value)`.

        Args:
          variables, inputs: as for `member_logits`.
          name: the name that it is recorded under.

        Returns:
          The value, in evaluation mode and with dropout off.
        """
        _, state = self.model.apply(variables, inputs, train=False, mutable=["intermediates"])
        for path, values in traverse_util.flatten_dict(state.get("intermediates", {})).items():
            if path[-1] == name:
                return values[-1]
        raise InputError(f"No layer of {type(self.model).__name__} records a value named {name!r}.")

    def features(self, variables: Variables, inputs: ArrayLike) -> jax.Array:
        """Computes the pooled features: the input of the last `nn.Dense`, with dropout off.

        Args:
          variables, inputs: as for `member_logits`.

        Returns:
          `[B, D]` features, in float32 or wider. BatchEnsemble's members' are concatenated.
        """
        if not is_plain(self.model):
            return self.recorded(variables, inputs, "pooled").reshape(jnp.shape(inputs)[0], -1)
        head = find_head(self.model, variables, jnp.asarray(inputs))
        if head is None:
            raise InputError(
                f"{type(self.model).__name__} has no features to give, because its logits don't "
                "come from an nn.Dense layer."
            )
        return head.features

    def logits_with_features(
        self, variables: Variables, inputs: jax.Array, features: jax.Array
    ) -> jax.Array:
        """The last layer gets `features`. Under `jit`, the layers before it then cost nothing."""
        if not self.is_plain:
            raise InputError(
                "This post-hoc method works on the last layer of one plain network, so it can't "
                "wrap an outside model, an ensemble, dropout samples or another post-hoc method."
            )
        head = head_path(self.model, variables, inputs.shape[1:], "This post-hoc method")

        def replace(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            is_dense = isinstance(context.module, nn.Dense) and context.method_name == "__call__"
            is_head = is_dense and context.module.path == head
            return call(features) if is_head else call(*args, **kwargs)

        with nn.intercept_methods(replace):
            return predict(self.model, variables, inputs)

    def _with_dropout(self, variables: Variables, inputs: jax.Array, key: jax.Array) -> jax.Array:
        """Evaluation mode, so BatchNorm uses its running statistics, but with dropout on."""
        rates = []

        def keep_dropping(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            is_dropout = isinstance(layer, nn.Dropout) and context.method_name == "__call__"
            if not (is_dropout and layer.path):  # the copy below has no path, and runs as it is
                return call(*args, **kwargs)
            rates.append(layer.rate)
            active = layer.clone(deterministic=False, name=None)
            values = args[0] if args else kwargs["inputs"]
            return active.apply({}, values, rng=layer.make_rng(layer.rng_collection))

        with nn.intercept_methods(keep_dropping):
            logits = predict(self.model, variables, inputs, rngs={"params": key, "dropout": key})
        if not any(rates):
            raise InputError(
                f"inference.samples is {self.num_samples}, but {type(self.model).__name__} calls "
                "no nn.Dropout layer with a rate above 0 when train=False, so every sample would "
                "be the same. Train with model.dropout_rate or, in a model of your own, call "
                "nn.Dropout(rate, deterministic=not train)."
            )
        return logits


class Head(NamedTuple):
    """A layer's path among the parameters, its input, and the model's output."""

    path: tuple[str, ...]
    features: jax.Array
    logits: jax.Array


def find_head(model: nn.Module, variables: Variables, inputs: jax.Array) -> Head | None:
    """The last `nn.Dense` whose output is shaped like the logits."""
    calls = []

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
            calls.append((output.shape, context.module.path, args[0] if args else kwargs["inputs"]))
        return output

    with nn.intercept_methods(record):
        logits = predict(model, variables, inputs)
    for shape, path, features in reversed(calls):
        if shape == logits.shape:
            return Head(
                path, features.astype(jnp.promote_types(features.dtype, jnp.float32)), logits
            )
    return None


def head_path(
    model: nn.Module, variables: Variables, input_shape: Sequence[int], user: str
) -> tuple[str, ...]:
    """The path of that layer among the parameters. `user` is what needs it, for the message."""
    if not is_plain(model):
        raise InputError(f"{user} needs a plain last layer, so it can't go with uncertainty.name.")
    heads = []
    jax.eval_shape(
        lambda shapes: heads.append(find_head(model, shapes, jnp.zeros((1, *input_shape)))),
        variables,
    )
    if heads[0] is None:
        raise InputError(
            f"{user} needs to tell the last layer from the rest, and this network has no final "
            "nn.Dense layer."
        )
    return heads[0].path
