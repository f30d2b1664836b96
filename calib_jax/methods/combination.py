"""Makes one method of several."""

import math
from typing import Any

from calib_jax.errors import InputError
from calib_jax.types import Batch, Context, Method

_ERM = Method()
_SINGLE_OWNER = {
    "the loss": ("loss",),
    "state": ("init", "measure", "adapt", "num_probes", "probe_names"),
}


def combine(*methods: Method, **named: Method) -> Method:
    """Runs each method's `prepare` in turn. At most one may own the loss, and one the state.

    Methods given by name, as a config gives them, follow in the alphabetical order of the names.
    """
    methods = (*methods, *(named[name] for name in sorted(named)))
    fields: dict[str, Any] = {}
    for part, names in _SINGLE_OWNER.items():
        owners = [m for m in methods if any(getattr(m, n) != getattr(_ERM, n) for n in names)]
        if len(owners) > 1:
            raise InputError(f"These methods can't be combined: {len(owners)} of them own {part}.")
        fields |= {name: getattr(owner, name) for owner in owners for name in names}
    preparing = [method for method in methods if method.prepare is not _ERM.prepare]

    def prepare(context: Context, batch: Batch) -> Batch:
        for index, method in enumerate(preparing):
            # The first draws what it would alone, so that runs with one seed stay paired.
            batch = method.prepare(context.fold_in(index) if index else context, batch)
        return batch

    return Method(
        prepare=prepare if preparing else _ERM.prepare,
        needs=tuple(dict.fromkeys(need for method in methods for need in method.needs)),
        batch_multiple=math.lcm(*(method.batch_multiple for method in methods)),
        needs_float32=any(method.needs_float32 for method in methods),
        **fields,
    )
