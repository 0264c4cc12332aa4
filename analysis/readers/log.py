"""What the readers are told, and what they give back."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mbbench.analysis.data import Array, Series
from mbbench.analysis.protocol import Returns
from mbbench.errors import InputError

Note = Callable[[str], None]
"""Receives what a reader took, skipped or assumed."""


class NotALogError(InputError):
    """The file holds no curve. Inside a folder it is passed over, while a damaged log is an error."""


@dataclass(frozen=True)
class Reading:
    """The reading options of the commands."""

    algo: str | None = None
    env: str | None = None
    x: str | None = None
    y: str | None = None
    seed_column: str | None = None
    step_scale: float = 1
    step_offset: float = 0

    def __post_init__(self) -> None:
        if not (math.isfinite(self.step_scale) and self.step_scale > 0):
            raise InputError(f"--step-scale must be a number above 0, not {self.step_scale}")
        if not math.isfinite(self.step_offset):
            raise InputError(f"--step-offset must be a finite number, not {self.step_offset}")


@dataclass(frozen=True, eq=False)
class Log:
    """One curve of another codebase, with the names that the file's content gives it."""

    series: Series
    algo: str | None = None
    env: str | None = None
    seed: str | None = None
    column: str | None = None
    """In a table with a column per run, this one's heading."""
    returns: Returns | None = None
    training: Series | None = None
    diverged_at: int | None = None
    deviation: Array | None = None
    """Set where the curve is a mean over `count` runs."""
    count: int | None = None
