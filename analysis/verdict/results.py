"""What a validation found. The fields' names are those of `validate --json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mbbench.analysis.verdict.rule import Verdict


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
    ratio_at_worst: float | None = None
    """With the lost seeds padded with random play, where there are any."""


@dataclass(frozen=True)
class MetricDifference:
    name: str
    ours: float
    reference: float
    """Each is the median over seeds and steps."""
    factor: float
    """How many times the larger side is the smaller. With mixed signs, 1 plus their relative distance."""
    since: int
    up_to: int
    """The steps over which they clearly differ."""


@dataclass(frozen=True)
class SettingDifference:
    name: str
    ours: str
    reference: str


@dataclass(frozen=True)
class Diagnosis:
    """How runs differ from sound ones, with the likeliest cause first."""

    against: str
    metrics: tuple[MetricDifference, ...]
    settings: tuple[SettingDifference, ...]
    agent: str
    probes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TaskVerdict:
    algo: str
    env: str
    verdict: Verdict = "inconclusive"
    reason: str
    reference: str | None = None
    recorded_reference: bool = False
    """Whether the reference is this project's own runs, and so no paper's."""
    quantity: str = "return"
    """What was compared: "return" or "success"."""
    random_return: float | None = None
    seeds: int = 0
    """How many were used."""
    seed_states: Mapping[str, str] = field(default_factory=dict)
    """Every seed, used or not, and what became of it."""
    lost: Mapping[str, str] = field(default_factory=dict)
    """The seeds whose curves have gaps, and where."""
    left_out: tuple[str, ...] = ()
    """The seeds that the user left out by name."""
    reference_seeds: int | None = None
    fixed_target: bool = False
    coverage: float = 0.0
    """How far along the reference the comparison goes, as a share of its steps."""
    last_step: int | None = None
    statistics: tuple[Statistic, ...] = ()
    below_margin: tuple[int, int] | None = None
    """The longest stretch of steps over which our mean is below the target."""
    seeds_needed: int | None = None
    far_above: bool = False
    doubts: Mapping[str, str] = field(default_factory=dict)
    """Signs that the runs are not what they are offered as, by the name that `--accept` takes."""
    accepted: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class OverallVerdict:
    algo: str
    verdict: Verdict
    reason: str
    coverage: float = 0.0
    last_step: int | None = None
    """Both are those of the task that is covered least."""
    left_out: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()
    recorded_reference: bool = False
    """Whether it rests on this project's own runs. It never rests on both those and published ones."""
