"""One run's rows, as they were written, turned into a curve."""

import numpy as np
import pandas as pd

from mbbench.analysis.data import Array, Series
from mbbench.analysis.readers.log import Note
from mbbench.analysis.text import count
from mbbench.errors import InputError

_UNIX_TIME = 1e9


def in_order(steps: Array, values: Array, time: Array | None, note: Note) -> tuple[Series, int | None]:
    """The curve, and the step at which the run diverged if it did."""
    steps = steps.astype(np.int64)
    if (np.diff(steps) <= 0).any():
        steps, values, time = _without_repeats(steps, values, time, note)
    finite = np.isfinite(values)
    good = int(finite.sum())
    # Loggers also write NaN for "no episode ended", so only an unbroken run of them at the end means divergence.
    diverged_at = int(steps[good]) if good < len(steps) and finite[:good].all() else None
    if diverged_at is None and good < len(steps):
        note("rows whose return is NaN or infinite were left out")
    if time is not None and good and np.isfinite(time[finite]).all():
        time = time[finite] - (time[finite][0] if time[finite][0] > _UNIX_TIME else 0)
    else:
        time = None
    return Series(steps[finite], values[finite], time), diverged_at


def _without_repeats(steps: Array, values: Array, time: Array | None, note: Note) -> tuple[Array, Array, Array | None]:
    rows = pd.DataFrame({"step": steps, "value": values, "time": np.nan if time is None else time})
    if (np.diff(steps) < 0).sum() > (np.diff(steps) > 0).sum():  # newest first
        rows = rows[::-1]
    in_file_order = rows["step"].to_numpy()
    if len(np.unique(steps)) < 0.7 * len(steps) and (np.diff(in_file_order) >= 0).all():
        if rows.groupby("step")["value"].nunique().max() > 1:
            note("it has several returns per step, which were averaged as the episodes of one run")
        rows = rows.groupby("step", as_index=False).mean()
    else:
        rows = _latest_attempt(rows.drop_duplicates(["step", "value"], keep="last"), note)
    return rows["step"].to_numpy(), rows["value"].to_numpy(), None if time is None else rows["time"].to_numpy()


def _latest_attempt(rows: pd.DataFrame, note: Note) -> pd.DataFrame:
    steps = rows["step"].to_numpy()
    restarts = np.flatnonzero(np.diff(steps) < 0) + 1
    if not rows["step"].duplicated().any():
        if 0 < len(restarts) <= len(steps) / 10 and steps[restarts].min() > steps.min():
            note(f"its steps go back to {steps[restarts[0]]:,}; all rows were kept, and put in order")
        return rows.sort_values("step")
    anew = restarts[steps[restarts] <= steps[0]]
    if len(restarts) > max(3, len(steps) / 10) or (len(anew) and steps[: anew[-1]].max() >= 0.9 * steps.max()):
        raise InputError(
            f"its steps start over {count(len(restarts), 'time')}, as if it held several runs. Give each run a file "
            "of its own (event files: a folder), or name the column that tells them apart with --seed-column."
        )
    # A row stands unless the run later went back to its step or before it.
    earliest_later = np.append(np.minimum.accumulate(steps[::-1])[::-1][1:], np.iinfo(np.int64).max)
    kept = steps < earliest_later
    note(f"steps repeat, as after a restart: the later rows replace {count(int((~kept).sum()), 'earlier one')}")
    return rows[kept]
