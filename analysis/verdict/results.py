"""What a validation found. The fields' names are those of `validate --json`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from mbbench.analysis.verdict.rule import RULE_VERSION, Verdict

JSON_FORMAT = 1


@dataclass(frozen=True)
class Statistic:
    """Both sides' mean return over some steps."""

    name: str
    """`whole` or `final`."""
    alignment: str | None
    start: int
    end: int
    ours: float
    reference: float
    target: float
    ratio: float | None
    """Of the gains over the random policy."""
    ratio_interval: tuple[float, float] | None
    lower_bound: float | None
    """Of ours − target, one-sided at 95%."""
    upper_bound: float | None
    """Of ours − target, one-sided at the stricter level."""


@dataclass(frozen=True, kw_only=True)
class TaskVerdict:
    algo: str
    env: str
    verdict: Verdict = "inconclusive"
    reason: str
    reference: str | None = None
    random_return: float | None = None
    seeds: int = 0
    """How many were used."""
    seed_states: Mapping[str, str] = field(default_factory=dict)
    """Every seed, used or not, and what became of it."""
    reference_seeds: int | None = None
    fixed_target: bool = False
    coverage: float = 0.0
    """The share of the reference's steps that was compared."""
    statistics: tuple[Statistic, ...] = ()
    below_margin: tuple[int, int] | None = None
    """The longest stretch of steps over which our mean is below the target."""
    seeds_needed: int | None = None
    far_above: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class OverallVerdict:
    algo: str
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Validation:
    """`print` it for the text that `mbbench validate` shows."""

    verdict: Verdict
    tasks: tuple[TaskVerdict, ...]
    algos: tuple[OverallVerdict, ...]
    margin: float
    sources: Mapping[str, Mapping[str, str]]
    """The SHA-256 of each file of each reference."""

    def to_json(self) -> str:
        document: dict[str, Any] = {"format": JSON_FORMAT, "rule_version": RULE_VERSION} | asdict(self)
        return json.dumps(document, indent=2, allow_nan=False)

    def to_frame(self) -> pd.DataFrame:
        """A row per label and task."""
        rows = []
        for task in self.tasks:
            names = ("algo", "env", "reference", "verdict", "seeds", "coverage", "seeds_needed", "reason")
            ratios = {f"{statistic.name}_ratio": statistic.ratio for statistic in task.statistics[:2]}
            rows.append(
                {name: getattr(task, name) for name in names} | {"whole_ratio": None, "final_ratio": None} | ratios
            )
        return pd.DataFrame(rows)

    def __str__(self) -> str:
        from mbbench.analysis.verdict.wording import describe

        return describe(self)
