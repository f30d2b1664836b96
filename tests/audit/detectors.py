"""Tables of a simulated detector's predictions, for the audit's tests."""

import numpy as np
import pandas as pd
from scipy import special


def detector(size=4000, prevalence=0.5, seed=0, **columns):
    """Calibrated for balanced classes."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(size) < prevalence).astype(int)
    chance = special.expit(2 * (rng.normal(size=size) + 2 * labels - 1))
    return pd.DataFrame({"label": labels, "prob": chance, **columns})


def save(frame, name="test.csv"):
    frame.to_csv(name, index=False)
    return name
