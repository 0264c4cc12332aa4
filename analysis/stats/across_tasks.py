"""rliable's four summaries, over the tasks that all algorithms share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from mbbench.analysis.core.data import Array
from mbbench.analysis.published import catalogue
from mbbench.analysis.stats import bootstrap
from mbbench.analysis.stats.intervals import widened
from mbbench.analysis.stats.scores import ESTIMATE_COLUMNS, TaskScores
from mbbench.analysis.stats.steps import values_at
from mbbench.task_suites import suite_of
from mbbench.text import count, listed

CHECKPOINTS = 21
"""A sample-efficiency curve has this many points."""
THRESHOLDS = 81
"""A performance profile has this many points."""
_MOST_FOR_ALL_PAIRS = 6
"""With more algorithms than this, only the best one is compared with each of the others."""


@dataclass(frozen=True)
class AcrossTasks:
    """The tables of the summaries, and a paragraph that says what they cover."""

    aggregate: pd.DataFrame
    profiles: pd.DataFrame
    improvement: pd.DataFrame
    efficiency: pd.DataFrame
    scales: pd.DataFrame
    explanation: str


@dataclass(frozen=True)
class Scale:
    """The returns that count as 0 and as 1 on a task."""

    zero: float
    one: float
    from_catalogue: bool

    def normalised(self, returns: Array) -> Array:
        return (returns - self.zero) / (self.one - self.zero)


@dataclass(frozen=True)
class _Sample:
    """One algorithm's normalised scores, with an array for each task. Lost seeds are padded with random play."""

    scores: bootstrap.Scores
    complete: Sequence[Array]
    """For each score, this says whether its seed's curve has no gap."""

    @property
    def has_lost_seeds(self) -> bool:
        return not all(complete.all() for complete in self.complete)

    def estimate(self, statistic: Callable[[bootstrap.Scores], Array]) -> Array:
        """Computes the statistic of all seeds, and widens its interval to also hold the one without the lost seeds."""
        with_lost = statistic(self.scores)
        if not self.has_lost_seeds:
            return with_lost
        kept = [scores[complete] for scores, complete in zip(self.scores, self.complete, strict=True)]
        if any(len(scores) == 0 for scores in kept):
            return widened(with_lost, np.full_like(with_lost, np.nan))
        return widened(with_lost, statistic(kept))


def across_tasks(tasks: Sequence[TaskScores], random_returns: Mapping[str, float | None]) -> AcrossTasks | None:
    """Returns the summaries, or None if the algorithms share fewer than two tasks."""
    algos: list[str] = []
    for task in tasks:
        algos += [algo for algo in _scored_algos(task) if algo not in algos]
    shared = [task for task in tasks if set(_scored_algos(task)) == set(algos)]
    if not algos or len(shared) < 2:
        return None

    scales = {task.task: task_scale(task, random_returns.get(task.task)) for task in shared}
    samples = {}
    for algo in algos:
        scores = [scales[task.task].normalised(task.scores[algo]) for task in shared]
        samples[algo] = _Sample(scores, [task.complete[algo] for task in shared])

    aggregate = _aggregate(samples)
    best = aggregate["algo"][aggregate["iqm"].idxmax()]
    not_shared = [task.task for task in tasks if task.task not in scales]
    return AcrossTasks(
        aggregate=aggregate,
        profiles=_profiles(samples),
        improvement=_improvement(samples, best),
        efficiency=_efficiency(shared, algos, scales),
        scales=_scale_table(scales),
        explanation=" ".join(
            _explain_scales(scales, not_shared, shared[0].holds_rates) + _explain_missing_seeds(shared)
        ),
    )


def _scored_algos(task: TaskScores) -> list[str]:
    return [algo for algo, scores in task.scores.items() if len(scores)]


def task_scale(task: TaskScores, random_return: float | None) -> Scale:
    """Takes the scale from the catalogue wherever it can, so that a score does not depend on what else is compared."""
    yardstick = 1.0 if task.holds_rates else catalogue.yardstick(task.task)
    if random_return is not None and yardstick is not None and yardstick > random_return:
        return Scale(random_return, yardstick, from_catalogue=True)

    curves = []
    for runs in task.used.values():
        curves += [run.series.values for run in runs]
    returns = np.concatenate(curves)
    zero = float(returns.min()) if random_return is None else random_return
    highest = float(returns.max())
    return Scale(zero, highest if highest > zero else zero + 1, from_catalogue=False)


def _scale_table(scales: Mapping[str, Scale]) -> pd.DataFrame:
    rows = []
    for task, scale in scales.items():
        rows.append([task, scale.zero, scale.one, "catalogue" if scale.from_catalogue else "these curves"])
    return pd.DataFrame(rows, columns=["task", "zero", "one", "origin"])


def _aggregate(samples: Mapping[str, _Sample]) -> pd.DataFrame:
    rows = []
    for algo, sample in samples.items():
        runs = sum(map(len, sample.scores))
        by_statistic = sample.estimate(bootstrap.aggregates).T
        rows.append([algo, runs, *by_statistic.ravel()])
    return pd.DataFrame(rows, columns=["algo", "runs", *ESTIMATE_COLUMNS])


def _profiles(samples: Mapping[str, _Sample]) -> pd.DataFrame:
    all_scores = np.concatenate([np.concatenate(sample.scores) for sample in samples.values()])
    thresholds = np.linspace(min(0, all_scores.min()), max(1, all_scores.max()), THRESHOLDS)
    frames = []
    for algo, sample in samples.items():
        share, low, high = sample.estimate(partial(bootstrap.profile, thresholds=thresholds))
        frames.append(pd.DataFrame({"algo": algo, "threshold": thresholds, "share": share, "low": low, "high": high}))
    return pd.concat(frames, ignore_index=True)


def _improvement(samples: Mapping[str, _Sample], best: str) -> pd.DataFrame:
    if len(samples) <= _MOST_FOR_ALL_PAIRS:
        pairs = list(combinations(samples, 2))
    else:
        pairs = [(best, other) for other in samples if other != best]

    rows = []
    for algo, versus in pairs:
        first = samples[algo]
        second = samples[versus]
        # Each side's lost seeds are left out in turn, which gives the two extremes.
        estimate = first.estimate(partial(bootstrap.improvement, second=second.scores))
        if second.has_lost_seeds:
            estimate = widened(estimate, second.estimate(partial(bootstrap.improvement, first.scores)))
        rows.append([algo, versus, *estimate])
    return pd.DataFrame(rows, columns=["algo", "versus", "probability", "low", "high"])


def _efficiency(tasks: Sequence[TaskScores], algos: Sequence[str], scales: Mapping[str, Scale]) -> pd.DataFrame:
    """Tasks differ in length, so each is read at the same shares of its own steps."""
    first_shares = []
    for task in tasks:
        first_shares += [_latest_start(task, algo) / (task.end or 1) for algo in algos]
    progress = np.linspace(max(first_shares), 1, CHECKPOINTS)

    frames = []
    for algo in algos:
        scores = []
        for task in tasks:
            # Without the clipping, rounding could put the first step just before a curve's first point.
            steps = np.clip(progress * task.end, _latest_start(task, algo), task.end)
            scores.append(scales[task.task].normalised(values_at(task.used[algo], steps)))
        sample = _Sample(scores, [task.complete[algo] for task in tasks])
        iqm, low, high = sample.estimate(bootstrap.iqm_curve)
        frames.append(pd.DataFrame({"algo": algo, "progress": progress, "iqm": iqm, "low": low, "high": high}))
    table = pd.concat(frames, ignore_index=True)

    # A share stands for one step only if all the tasks are equally long.
    ends = {task.end for task in tasks}
    common_end = ends.pop() if len(ends) == 1 else np.nan
    return table.assign(at_step=table["progress"] * common_end)


def _latest_start(task: TaskScores, algo: str) -> float:
    return max(run.series.steps[0] for run in task.used[algo])


def _explain_scales(scales: Mapping[str, Scale], not_shared: Sequence[str], are_rates: bool) -> list[str]:
    sentences = [f"Final scores on {count(len(scales), 'task')}, with 95% stratified bootstrap intervals."]
    tops = dict.fromkeys(suite_of(task).top_score for task, scale in scales.items() if scale.from_catalogue)
    if are_rates:
        sentences.append("They are success rates.")
    elif tops:
        sentences.append(f"0 is random play; 1 is {', and '.join(tops)}.")
    relative = [task for task, scale in scales.items() if not scale.from_catalogue]
    if relative:
        sentences.append(
            f"On {listed(relative, 4)}, 1 is the highest return in these curves, and 0 the lowest unless that of "
            "random play is known."
        )
    if not_shared:
        sentences.append(f"Left out, since not every algorithm has runs there: {listed(not_shared)}.")
    return sentences


def _explain_missing_seeds(tasks: Sequence[TaskScores]) -> list[str]:
    lost = 0
    left_out = []
    for task in tasks:
        lost += sum(int((~complete).sum()) for complete in task.complete.values())
        left_out += [aside.name for aside in task.set_aside if aside.copy_of is None]

    sentences = []
    if lost:
        seeds = count(lost, "lost seed")
        sentences.append(f"{seeds} padded with random play, and the intervals also hold the result without.")
    if left_out:
        sentences.append(f"Left out by name: {listed(left_out)}.")
    return sentences
