"""Between a table's own columns and labels, and the numbers that agents learn from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..errors import InputError
from ..types import Array

TRUTHS = {"true": 1.0, "false": 0.0}


def as_labels(values: "pd.Series[Any]") -> "pd.Series[str]":
    """The values as text, in which 3, 3.0 and " 3" are one label, and so are TRUE and true."""
    text = values.astype(str).str.normalize("NFC")  # an accent can be saved in two ways
    text = text.str.strip().str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    return text.mask(text.str.lower().isin(TRUTHS), text.str.lower())


class TableEncoding(BaseModel):
    """How a table's columns become observations, and its action labels become numbers."""

    #: Each feature column's categories, or None where it holds numbers.
    features: dict[str, list[str] | None]
    #: The logged combinations of categories, if the log is read as numbered states.
    states: list[list[str]] | None
    #: The label of each discrete action, or None for continuous ones.
    actions: list[str] | None

    def observations(self, rows: Any) -> Array:
        """Encode a DataFrame, a dict of columns, or an array with the features in their order.

        A combination that the log lacks gets the number after the last state's. In a vector, a
        category that the log lacks is one-hot encoded as all zeros.
        """
        columns = self._columns(rows)
        if self.states is not None:
            known = pd.MultiIndex.from_tuples(list(map(tuple, self.states)))
            found = known.get_indexer(pd.MultiIndex.from_arrays(list(map(as_labels, columns))))
            return np.where(found < 0, len(self.states), found)
        parts = []
        for (name, categories), column in zip(self.features.items(), columns, strict=True):
            if categories is not None:
                parts.append(as_labels(column).to_numpy()[:, None] == np.array(categories))
            elif np.isfinite(numbers := pd.to_numeric(column, errors="coerce").astype(float)).all():
                parts.append(numbers.to_numpy()[:, None])
            else:
                raise InputError(f"{name} must hold finite numbers, as it did in the log")
        return np.hstack(parts).astype(np.float32)

    def _columns(self, rows: Any) -> list["pd.Series[Any]"]:
        if not isinstance(rows, pd.DataFrame | Mapping):
            array = np.asarray(rows)
            if array.ndim == 0 or array.size != len(array) * len(self.features):
                raise InputError(f"expected a batch of rows with {', '.join(self.features)}")
            return list(map(pd.Series, array.reshape(len(array), -1).T))
        table = pd.DataFrame(rows).rename(columns=lambda name: str(name).strip().lower())
        if missing := [name for name in self.features if name not in table]:
            raise InputError(f"these rows have no column {missing[0]!r}")
        return [table[name] for name in self.features]
