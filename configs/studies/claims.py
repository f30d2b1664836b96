"""Both papers' claims under the small recipe: on the embedded data, or on the data that is named.

calib-jax sweep claims --output_dir=DIR
calib-jax sweep claims:cifar100 --output_dir=DIR --data_dir=DATA

`claims:gpu` has ResNet18 in bfloat16, with AutoLabel on CIFAR-100 and MIT on CIFAR-10, where each
paper shows its claims most clearly.
"""

from typing import Any

from calib_jax.studies import paper_claims

# Runs go seed by seed, in this order, so that a short time on a GPU still tests each main claim.
_DECISIVE = (
    *("AugMix", "AugMix + AutoLabel", "AugMix + TS", "ERM", "MIT-A", "mixup (0.1)", "mixup"),
    *("mixup-TO", "AugMix + tuned LS"),
)
_UNSCALED = "AugMix + AutoLabel, paper's step"


def get_study(words: str = "quickstart") -> dict[str, Any]:
    data, recipe = ("cifar100", "resnet") if words == "gpu" else (words, "small")
    step_size = 0.01 if data == "cifar10" else 0.02

    def variant(config: str, baseline: str = "ERM", **keys: Any) -> dict[str, Any]:
        is_for_mit = words == "gpu" and not config.startswith(("augmix", "autolabel"))
        return {
            "config": f"{'cifar10' if is_for_mit else data}/{config},{recipe}",
            "baseline": baseline,
            "keys": {"method": keys},
        }

    variants = {
        "ERM": variant("deterministic:erm"),
        "mixup": variant("mixup:standard"),
        "MIT-A": variant("mit:a"),
        "MIT-A, halves": variant("mit:a", "MIT-A", pairing="halves"),
        "AugMix": variant("augmix:standard"),
        "AugMix + LS": variant("augmix:label_smoothing", "AugMix"),
        "AugMix + tuned LS": variant("augmix:label_smoothing", "AugMix", smoothing=0.1),
        "AugMix + TS": {"scaled": "AugMix", "baseline": "AugMix"},
        "AugMix + AutoLabel": variant("autolabel:augmix", "AugMix"),
        _UNSCALED: variant("autolabel:augmix", "AugMix", step_size=step_size),
        "AugMix + AutoLabel, one bucket": variant(
            "autolabel:augmix", _UNSCALED, step_size=step_size, update="one_bucket"
        ),
    }
    if data == "quickstart":  # where validation chooses the config's own smoothing
        del variants["AugMix + tuned LS"]
    corrupted = [f"generated/{name}_mean_corrupted" for name in ("accuracy", "ece")]
    study: dict[str, Any] = {
        "description": "Both papers' claims, with the small recipe and generated corruptions.",
        "variants": variants,
        "keys": {"evaluation.corruptions": "generated", "evaluation.corruptions_size": 2000},
        "metrics": ["accuracy", "ece", "calibrated_ece", *corrupted],
    }
    if words == "gpu":
        study["description"] = "Both papers' claims, with ResNet18 for 50 epochs."
        variants["mixup (0.1)"] = variant("mixup:standard", concentration=0.1)
        variants["mixup-TO"] = variant("mixup:to")
        variants["AugMix"]["baseline"] = "AugMix"  # ERM has other data
        study["variants"] = {name: variants[name] for name in (*_DECISIVE, *variants)}
        study["variants"]["AugMix + AutoLabel"]["keys"]["method"]["step_size"] = None
        study["baseline"] = "ERM"
        study["keys"] |= {"dtype": "bfloat16", "num_epochs": 50, "evaluation.last_epochs": 1}
        study["metrics"].insert(3, "calibrated_adaptive_ece")
    tuned = "AugMix + LS" if data == "quickstart" else "AugMix + tuned LS"
    return study | {"claims": paper_claims.about(variants, tuned_smoothing=tuned)}
