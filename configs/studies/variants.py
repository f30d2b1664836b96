"""Every variant of the papers' families on the embedded data, with one seed.

calib-jax sweep variants --output_dir=DIR
"""

from typing import Any

VARIANTS = {
    "deterministic": ["erm", "label_smoothing", "focal", "brier", "mmce", "dca"],
    "mixup": ["standard", "dt", "to", "sc", "io", "regmixup", "cutmix"],
    "mit": ["a", "l"],
    "augmix": ["standard", "label_smoothing", "jsd", "randaugment", "trivialaugment"],
    "adversarial": ["standard", "label_smoothing", "multi_eps", "ccat"],
    "autolabel": [
        "augmix",
        "mixup",
        "adversarial",
        "adversarial_robust",
        "randaugment",
        "mit",
        "cutmix",
        "trivialaugment",
    ],
}


def get_study() -> dict[str, Any]:
    names = [f"{family}:{name}" for family, names in VARIANTS.items() for name in names]
    variants: dict[str, Any] = {name: f"quickstart/{name}" for name in names}
    for name, key, value in (
        ("mit:a", "margin", 0.0),
        ("mit:a", "pairing", "halves"),
        ("autolabel:augmix", "update", "one_bucket"),
    ):
        variants[f"{name}, {key}={value}"] = {
            "config": f"quickstart/{name}",
            "keys": {f"method.{key}": value},
        }
    return {"variants": variants, "seeds": [0]}
