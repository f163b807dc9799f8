"""A run's stages, as its tables show them."""

from typing import Any

import numpy as np
import pandas as pd

from rlnb.store.rows import Row


def stages_frame(changes: list[Row], settings: dict[str, Any]) -> pd.DataFrame:
    """A row of `changes` begins one stage, and holds the settings of the one before."""
    first: Row = {"step": 0, "changes": "", "replay": None, "repair": False}
    frame = pd.DataFrame([first, *changes], columns=list(first)).rename_axis("stage")
    return frame.assign(settings=pd.Series([*(row["before"] for row in changes), settings]))


def with_stages(table: pd.DataFrame, changes: list[Row]) -> pd.DataFrame:
    """The table with each row's stage. Repairs alone leave it as it was."""
    if all(row["repair"] for row in changes):
        return table
    stages = np.searchsorted([row["step"] for row in changes], table.step.to_numpy(float))
    return table.assign(**{"run.stage" if "stage" in table else "stage": stages})
