"""Everything that a train step reads and writes."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from calib_jax._jax.random_keys import step_key
from calib_jax._utils.records import Record
from calib_jax.errors import InputError
from calib_jax.models.forward_pass import Variables, predict
from calib_jax.types import DataInfo, Method


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState(Record):
    """Everything that training changes. It is a pytree of arrays, the same on every device.

    Attributes:
      step: the number of steps taken.
      num_steps: the number of steps in the whole run.
      seed: with `step`, the source of every random key.
      params: the model's parameters.
      model_state: its other collections, such as `batch_stats`.
      optimizer_state: optax's state.
      method_state: the method's state, such as AutoLabel's table.
      method_params: the method's own trainable parameters, or None.
      method_optimizer_state: optax's state for those.
      averaged_variables: a running average of `variables`, if the run keeps one.
    """

    step: jax.Array
    num_steps: jax.Array
    seed: jax.Array
    params: Any
    model_state: Variables
    optimizer_state: Any
    method_state: Any
    method_params: Any = None
    method_optimizer_state: Any = None
    averaged_variables: Variables | None = None

    @property
    def variables(self) -> Variables:
        """The parameters and the other collections together, as `model.apply` takes them."""
        return {"params": self.params, **self.model_state}

    def with_variables(self, variables: Variables) -> Self:
        """Replaces the model's variables.

        Args:
          variables: `params` and any other collections, as `model.init` returns them.

        Returns:
          A copy of the state that holds them.
        """
        others = {name: tree for name, tree in variables.items() if name != "params"}
        return self.replace(params=variables["params"], model_state=others)


def init_state(
    model: nn.Module,
    method: Method,
    optimizer: optax.GradientTransformation,
    data_info: DataInfo,
    *,
    num_steps: int,
    seed: ArrayLike = 0,
) -> TrainState:
    """Initialises the model, the method and the optimiser.

    Args:
      model: a Linen module, called as `model(x, train=...)` for logits.
      method: how to train.
      optimizer: any optax optimiser.
      data_info: the shape of the data, and whatever else the method needs to know of it.
      num_steps: the length of the run, which methods can read as `context.num_steps`.
      seed: the source of the initial weights and of every later random draw.

    Returns:
      The state before the first step.
    """

    @jax.jit
    def initialize(seed: jax.Array) -> tuple[Any, Variables, Any]:
        inputs = jnp.zeros((1, *data_info.input_shape), jnp.float32)
        variables = dict(model.init(step_key(seed, 0, "init"), inputs, train=False))
        shape = jax.eval_shape(lambda: predict(model, variables, inputs)).shape
        if shape != (1, data_info.num_classes):
            raise InputError(
                f"The model must return [batch, {data_info.num_classes}] logits for this data, "
                f"but for one example it returns shape {shape}."
            )
        params = variables.pop("params")
        return params, variables, optimizer.init(params)

    params, model_state, optimizer_state = initialize(jnp.uint32(seed))
    method_params = jax.tree.map(
        _as_float, method.init_params(step_key(jnp.uint32(seed), 0, "method's init"), data_info)
    )
    state = TrainState(
        step=jnp.int32(0),
        num_steps=jnp.int32(num_steps),
        seed=jnp.uint32(seed),
        params=params,
        model_state=model_state,
        optimizer_state=optimizer_state,
        method_state=method.init(data_info),
        method_params=method_params,
        method_optimizer_state=None if method_params is None else optimizer.init(method_params),
    )
    # Copies, so that donating the state spares the method's own arrays; and no weak types, which
    # would change after a step and compile it again.
    return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.asarray(leaf).dtype), state)


def _as_float(value: ArrayLike) -> jax.Array:
    """Gradients need floats, and a parameter that starts at 1 is easily written as an integer."""
    return jnp.asarray(value, jnp.result_type(value, jnp.float32))
