"""The contenders, and which are compared on a CPU, and on what."""

import dataclasses
from typing import Any, NamedTuple

from benchmarks.training.workload import Workload


class Contender(NamedTuple):
    module: str
    function: str
    keywords: dict[str, Any] = {}  # noqa: RUF012


class Row(NamedTuple):
    """Its ratio is the seconds of `against`, added up, over the seconds of `ours`."""

    ours: str
    against: tuple[str, ...]


def _loop(variant: str, **method_keys: Any) -> Contender:
    return Contender("ours", "loop", {"variant": variant, **method_keys})


_LOSSES = {
    "label smoothing": "label_smoothing",
    "focal": "focal",
    "Brier": "brier",
    "MMCE": "mmce",
    "DCA": "dca",
}
_IN_PYTORCH = {"ERM": "erm", "AutoLabel": "autolabel", "MIT-A": "mit"}
CONTENDERS = {
    "ERM": _loop("deterministic:erm"),
    "ERM on one core": _loop("deterministic:erm", one_core=True),
    "ERM in groups of 64": _loop("deterministic:erm", micro_batch_size=64),
    "mixup": _loop("mixup:standard"),
    **{title: _loop(f"deterministic:{name}") for title, name in _LOSSES.items()},
    "AugMix": _loop("augmix:standard"),
    "AutoLabel": _loop("autolabel:augmix"),
    "AutoLabel, one bucket": _loop("autolabel:augmix", update="one_bucket"),
    "MIT-A": _loop("mit:a"),
    "MIT-A, halves": _loop("mit:a", pairing="halves"),
    "PGD training": _loop("adversarial:standard"),
    "bare step": Contender("ours", "bare_step"),
    "bare AugMix": Contender("ours", "bare_augmix"),
    "bare evaluation of every bucket": Contender("ours", "bare_probes"),
    "10 bare input gradients": Contender("ours", "bare_input_gradients"),
    "bare products": Contender("ours", "bare_products"),
    "bare products on one core": Contender("ours", "bare_products", {"one_core": True}),
    "Pillow": Contender("pillow", "augmix_alone"),
    **{
        f"{form} PyTorch {title}": Contender(
            "pytorch", "train", {"method": name, "tuned": form == "tuned"}
        )
        for title, name in _IN_PYTORCH.items()
        for form in ("usual", "tuned")
    },
}
PARTS = (
    "losses",
    "augmix",
    "autolabel",
    "mit",
    "pgd",
    "cores",
    *(f"pytorch_{x}" for x in _IN_PYTORCH.values()),
)


MODELS = ("small", "resnet18")


def rows_of(part: str, model: str) -> list[Row]:
    is_small = model == "small"
    return {
        "losses": [
            Row("ERM", ("bare step",)),
            *(Row(name, ("ERM",)) for name in ("mixup", *_LOSSES)),
        ],
        "augmix": [
            Row("AugMix", ("ERM",)),
            *[Row("AugMix", ("ERM", "bare AugMix"))] * is_small,
            *[Row("bare AugMix", ("Pillow",))] * is_small,
        ],
        "autolabel": [
            Row("AutoLabel", ("AugMix", "bare evaluation of every bucket")),
            Row("AutoLabel", ("AugMix",)),
            Row("AutoLabel, one bucket", ("AugMix",)),
        ],
        "mit": [Row("MIT-A", ("ERM",)), Row("MIT-A, halves", ("ERM",))],
        "cores": [
            Row("ERM", ("ERM on one core",)),
            *[Row("bare products", ("bare products on one core",))] * is_small,
        ],
        "pgd": [Row("PGD training", ("ERM", "10 bare input gradients"))],
        **{
            f"pytorch_{name}": [
                Row(title, (f"usual PyTorch {title}",)),
                Row(title, (f"tuned PyTorch {title}",)),
            ]
            for title, name in _IN_PYTORCH.items()
        },
    }[part]


def workload_of(part: str, model: str) -> tuple[Workload, int]:
    """With the number of rounds. AutoLabel's splits are 9 to 1, as the paper's."""
    is_small = model == "small"
    if is_small:
        work = Workload("cpu", model, "float32", 128, 20 * 128)
    else:
        size = 16 if part.endswith("autolabel") else 32
        work = Workload("cpu", model, "float32", size, size)
    if part.endswith("autolabel"):
        is_full = is_small and part == "autolabel"
        held_out = 5_000 if is_full else work.batch_size * (2 if is_small else 1)
        work = dataclasses.replace(work, train_size=9 * held_out, validation_size=held_out)
        return work, 3 if is_full or part != "autolabel" else 7
    if part == "pgd":
        work = dataclasses.replace(work, train_size=max(work.train_size // 4, work.batch_size))
    # The nearer a ratio is to 1, the more rounds it takes to tell it from noise.
    is_close = part in ("losses", "augmix") or (is_small and part in ("cores", "pytorch_erm"))
    return work, 21 if is_close else 9 if is_small else 5
