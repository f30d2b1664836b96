"""The typed config: every key with its default and its check. docs/configs.md explains each."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

from calib_jax._utils import nested
from calib_jax._utils.storage import Json
from calib_jax.config import fields, user_modules
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.config.fields import COUNT, NAME, SEED, FactorySection, Section, key
from calib_jax.config.step_sizes import in_effect
from calib_jax.errors import InputError
from calib_jax.images.pixels import MAX_IMAGE_PIXELS

MAX_STEPS = 2**31 - 1  # the step is an int32
_FRACTION = fields.number(above=0, at_most=1)

HOOKS = ("on_start", "on_epoch", "on_finish")

# The beginnings of the keys that change a run's results but not its training.
_SCORING_KEYS = ("evaluation.", "inference.")
# These change neither, beyond rounding, so they too may differ when a run is resumed.
_FREE_KEYS = (
    "checkpoint_seconds",
    *HOOKS,
    "run_name",
    "steps_per_dispatch",
    "slices_at_once",
    "deterministic",
    "data.image_dir",
    "data.streaming",
    "data.num_workers",
    "data.max_image_pixels",
    "data.skip_unreadable",
)


def _split_size(name: str, value: Any) -> None:
    is_fraction = isinstance(value, float) and 0 < value < 1
    if not (value is None or is_fraction or (type(value) is int and value >= 0)):
        raise InputError(
            f"{name} must be a count, a fraction between 0 and 1, or None, got {value!r}."
        )


def _intensity_range(name: str, values: list[Any]) -> None:
    fields.list_of(fields.number())(name, values)
    if values and not (len(values) == 2 and values[0] < values[1]):
        raise InputError(
            f"{name} must be a low value and a higher one, as in 0,4095, got {values}."
        )


def _schedule_name(name: str, value: Any) -> None:
    if not user_modules.is_reference(value):
        fields.choice("step", "cosine", "constant")(name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodConfig(FactorySection):
    name: str | None = key("erm", NAME)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(FactorySection):
    name: str | None = key("small", NAME)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig(FactorySection):
    name: str = key("sgd", NAME)
    learning_rate: float = key(0.1, fields.number(above=0))
    backbone_rate_factor: float = key(1, fields.number(above=0))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleConfig(FactorySection):
    name: str = key("cosine", _schedule_name)
    reference_batch_size: int = key(0, fields.integer(at_least=0))
    warmup_epochs: float = key(0, fields.number(at_least=0, at_most=MAX_STEPS))
    decay_fractions: tuple[float, ...] = key((), fields.list_of(fields.number(above=0, below=1)))
    decay_factor: float = key(0.1, _FRACTION)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(FactorySection):
    name: str | None = key("quickstart", NAME)
    train_size: float | None = key(None, _split_size)
    validation_size: float | None = key(None, _split_size)
    calibration_size: float | None = key(0, _split_size)
    test_size: float | None = key(None, _split_size)
    test_on_unused: bool = key(False, fields.boolean)
    held_out_from_test: bool | None = key(None, fields.optional(fields.boolean))
    split_seed: int = key(0, SEED)
    keep_copies_together: bool | None = key(None, fields.optional(fields.boolean))
    image_dir: str | None = key(None, NAME)
    path_column: str | None = key(None, NAME)
    label_column: str | None = key(None, NAME)
    group_column: str | None = key(None, NAME)
    group_by_folder: bool = key(False, fields.boolean)
    find_groups: bool = key(True, fields.boolean)
    balance: str | None = key(None, fields.optional(fields.choice("sampling", "logit_adjustment")))
    imbalance_ratio: float = key(1, fields.number(at_least=1))
    label_noise: float = key(0, fields.number(at_least=0, below=1))
    intensity_range: tuple[float, ...] = key((), _intensity_range)
    crop_padding: int = key(0, fields.integer(at_least=0, at_most=4096))
    flip: bool = key(False, fields.boolean)
    min_crop_area: float = key(1.0, _FRACTION)
    center_crop: float = key(1.0, _FRACTION)
    image_size: tuple[int, ...] = key((), fields.list_of(COUNT, at_most=2))
    min_image_size: int = key(1, COUNT)
    max_image_size: int | None = key(None, fields.optional(COUNT))
    channels: int | None = key(None, fields.optional(COUNT))
    max_image_pixels: int = key(MAX_IMAGE_PIXELS, COUNT)
    skip_unreadable: bool = key(False, fields.boolean)
    streaming: bool | None = key(None, fields.optional(fields.boolean))
    num_workers: int = key(0, fields.integer(at_least=0, at_most=1024))

    def __post_init__(self) -> None:
        if self.held_out_from_test and self.test_on_unused:
            raise InputError(
                "data.held_out_from_test is for a model that may have seen every training image, "
                "and data.test_on_unused would test on some. Set one of them to False."
            )
        name, sides = "image_size", self.image_size
        if not sides:
            name, sides = "min_image_size", (self.min_image_size,)
        if (pixels := sides[0] * sides[-1]) > max(self.max_image_pixels, MAX_IMAGE_PIXELS):
            raise InputError(
                f"data.{name} would give each image {pixels:,} pixels, which is more than "
                f"data.max_image_pixels allows. Lower data.{name}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AveragingConfig(Section):
    name: str | None = key(None, fields.optional(fields.choice("ema", "swa")))
    decay: float = key(0.999, fields.number(at_least=0, below=1))
    start_fraction: float = key(0.6, fields.number(at_least=0, below=1))
    rate_factor: float | None = key(0.5, fields.optional(_FRACTION))


@dataclasses.dataclass(frozen=True, kw_only=True)
class UncertaintyConfig(FactorySection):
    name: str | None = key(None, fields.optional(fields.choice("batchensemble", "mimo", "sngp")))

    def __post_init__(self) -> None:
        if self.arguments and not self.name:
            raise InputError(
                f"uncertainty.{next(iter(self.arguments))} has no effect without uncertainty.name. "
                "Use a batchensemble, mimo or sngp config."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PosthocConfig(FactorySection):
    name: str | None = key(None, NAME)

    def __post_init__(self) -> None:
        if self.arguments and not self.name:
            raise InputError(
                f"posthoc.{next(iter(self.arguments))} has no effect without posthoc.name, which "
                "is tta, laplace or module:factory."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeConfig(Section):
    enabled: bool = key(False, fields.boolean)
    penalties: tuple[float, ...] = key(
        (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5),
        fields.list_of(fields.number(above=0), at_least=1),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class InferenceConfig(Section):
    samples: int = key(1, fields.integer(at_least=1, at_most=10_000))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(Section):
    """The keys at the top level of a config."""

    seed: int = key(0, SEED)
    num_epochs: int = key(15, fields.integer(at_least=1, at_most=MAX_STEPS))
    batch_size: int = key(128, COUNT)
    micro_batch_size: int | None = key(None, fields.optional(COUNT))
    checkpoint_seconds: float | None = key(300, fields.optional(fields.number(at_least=0)))
    keep_best: str | None = key(None, fields.optional(fields.choice("accuracy", "nll")))
    dtype: str = key("float32", fields.choice("float32", "bfloat16"))
    sync_batch_norm: bool = key(False, fields.boolean)
    steps_per_dispatch: int | None = key(None, fields.optional(COUNT))
    slices_at_once: int | None = key(None, fields.optional(COUNT))
    deterministic: bool = key(False, fields.boolean)
    sam_rho: float = key(0.0, fields.number(at_least=0))
    init_from: str | None = key(None, NAME)
    run_name: str | None = key(None, NAME)
    on_start: str | None = key(None, fields.optional(user_modules.require_reference))
    on_epoch: str | None = key(None, fields.optional(user_modules.require_reference))
    on_finish: str | None = key(None, fields.optional(user_modules.require_reference))

    def slice_size(self, num_devices: int) -> int:
        """How many examples a device puts through the network at once."""
        shard_size = self.batch_size // num_devices
        return min(shard_size, self.micro_batch_size or shard_size)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TrainingConfig):
    """A run's checked config. Only experiment/ and studies/ see all of it."""

    method: MethodConfig
    model: ModelConfig
    uncertainty: UncertaintyConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    data: DataConfig
    averaging: AveragingConfig
    probe: ProbeConfig
    posthoc: PosthocConfig
    inference: InferenceConfig
    evaluation: EvaluationConfig

    def __post_init__(self) -> None:
        if self.keep_best and self.evaluation.last_epochs > 1:
            raise InputError(
                "keep_best reports one epoch, and evaluation.last_epochs a mean of the last. Set "
                "keep_best to None, or evaluation.last_epochs to 1."
            )

    @classmethod
    def sections(cls) -> dict[str, Any]:
        """Each section's class, by name."""
        return {x.name: x.type for x in dataclasses.fields(cls) if "check" not in x.metadata}

    def to_dict(self) -> Json:
        return super().to_dict() | {name: getattr(self, name).to_dict() for name in self.sections()}

    def with_objects(self, *, method: bool, model: bool, data: bool) -> Self:
        """Records which parts were passed as Python objects, in place of those named here."""
        return self.replace(
            method=MethodConfig(name=None) if method else self.method,
            model=ModelConfig(name=None) if model else self.model,
            data=self.data.replace(name=None, arguments={}) if data else self.data,
        )

    @property
    def weights(self) -> str:
        """Which weights the run's results describe: "best", "averaged" or "last"."""
        if self.keep_best:
            return "best"
        return "averaged" if self.averaging.name else "last"

    @property
    def earlier_kept_epochs(self) -> range:
        """The epochs before the final one whose predictions are kept."""
        return range(max(1, self.num_epochs + 1 - self.evaluation.last_epochs), self.num_epochs)

    def training_values(self) -> Json:
        """The values that decide the trained weights, by dotted key."""
        values = nested.flatten(self.to_dict() | {"method": in_effect(self.method.to_dict())})
        return {key: x for key, x in values if not key.startswith(_SCORING_KEYS + _FREE_KEYS)}

    def training_differences(self, other: "Config") -> list[str]:
        """Describes the differing keys that would make `other` train other weights."""
        return nested.differences(self.training_values(), other.training_values())

    def scoring_sections(self) -> Json:
        return {"evaluation": self.evaluation.to_dict(), "inference": self.inference.to_dict()}

    def training_references(self) -> Iterator[str]:
        """Every `module:factory` that training calls."""
        for section in (self.method, self.model, self.optimizer, self.schedule, self.data):
            for path, value in nested.flatten(section.to_dict()):
                is_name = path.rpartition(".")[2] in ("name", "augmentation")
                is_part = section is self.method and self.method.name == "combine"
                if (is_name or is_part) and user_modules.is_reference(value):
                    yield value
