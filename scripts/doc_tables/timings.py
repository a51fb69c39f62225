"""The tables of measured times."""

import pandas as pd

from .formatting import RESULTS


def speed() -> pd.DataFrame:
    """The time of one training step, beside JAX-CORL's."""
    rows = pd.read_csv(RESULTS / "speed" / "speed.csv", index_col=["agent", "actions", "hidden"])
    names = {"eager_ms": "eager", "compiled_ms": "compiled", "bfloat16_ms": "in bfloat16"}
    names |= {
        "jax_corl_ms": "JAX-CORL",
        "compiled_lead": "speed-up",
        "bfloat16_lead": "speed-up in bfloat16",
    }
    shown = rows[[*names]].map("{:.2f}".format, na_action="ignore")
    return shown.rename(columns=names).reset_index()


def gpu() -> pd.DataFrame:
    """The microseconds of one training step of a stack on a GPU, beside JAX-CORL's."""
    rows = pd.read_csv(RESULTS / "speed" / "gpu.csv", index_col=["agent", "hidden", "members"])
    times = {
        "float32_ms": "float32",
        "bfloat16_ms": "bfloat16",
        "jax_corl_ms": "JAX-CORL",
        "jax_corl_looped_ms": "JAX-CORL, looped",
    }
    ratios = {"float32_lead": "speed-up", "bfloat16_lead": "speed-up in bfloat16"}
    shown = (1000 * rows[[*times]]).map("{:.0f}".format).join(rows[[*ratios]].map("{:.2f}".format))
    return shown.reset_index().rename(columns=times | ratios | {"members": "stack"})


def solver() -> pd.DataFrame:
    """The timings of the exact solver."""
    return pd.read_csv(RESULTS / "speed" / "solver.csv").astype(object).astype({"states": int})


TABLES = {
    "speed": speed,
    "gpu": gpu,
    "solver": solver,
}
