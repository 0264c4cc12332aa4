"""rliable's four summaries, over the tasks that all algorithms share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from mbbench.analysis import bootstrap
from mbbench.analysis.data import Array
from mbbench.analysis.published.catalogue import yardstick
from mbbench.analysis.scores import ESTIMATE_COLUMNS, TaskScores
from mbbench.analysis.steps import values_at
from mbbench.analysis.text import count, listed

CHECKPOINTS = 21
THRESHOLDS = 81
_MOST_FOR_ALL_PAIRS = 6

Scale = tuple[float, float]
"""The returns that count as 0 and as 1."""


@dataclass(frozen=True)
class AcrossTasks:
    aggregate: pd.DataFrame
    profiles: pd.DataFrame
    improvement: pd.DataFrame
    efficiency: pd.DataFrame
    scales: pd.DataFrame
    explanation: str


def across_tasks(tasks: Sequence[TaskScores], random: Mapping[str, float | None]) -> AcrossTasks | None:
    """None unless the algorithms share at least two tasks."""
    algos = list(dict.fromkeys(algo for task in tasks for algo, scores in task.scores.items() if len(scores)))
    shared = [task for task in tasks if algos and all(len(task.scores.get(algo, ())) for algo in algos)]
    if len(shared) < 2:
        return None
    scales = {task.task: _scale(task, random.get(task.task)) for task in shared}
    scores = {algo: [_normalised(task.scores[algo], scales[task.task][0]) for task in shared] for algo in algos}
    aggregate = pd.DataFrame(
        [[algo, sum(map(len, s)), *bootstrap.aggregates(s).T.ravel()] for algo, s in scores.items()],
        columns=["algo", "runs", *ESTIMATE_COLUMNS],
    )
    table = pd.DataFrame(
        [[task, *scale, origin] for task, (scale, origin) in scales.items()], columns=["task", "zero", "one", "origin"]
    )
    return AcrossTasks(
        aggregate,
        _profiles(scores),
        _improvement(scores, best=aggregate["algo"][aggregate["iqm"].idxmax()]),
        _efficiency(shared, algos, {task: scale for task, (scale, _) in scales.items()}),
        table,
        _explanation(table, [task.task for task in tasks if task.task not in scales]),
    )


def _scale(task: TaskScores, random: float | None) -> tuple[Scale, str]:
    """Fixed wherever it can be, so that a score does not depend on what else is compared."""
    top = yardstick(task.task)
    if random is not None and top is not None and top > random:
        return (random, top), "catalogue"
    values = [run.series.values for runs in task.used.values() for run in runs]
    zero = min(float(v.min()) for v in values) if random is None else random
    best = max(float(v.max()) for v in values)
    return (zero, best if best > zero else zero + 1), "these curves"


def _normalised(values: Array, scale: Scale) -> Array:
    return (values - scale[0]) / (scale[1] - scale[0])


def _explanation(scales: pd.DataFrame, left_out: list[str]) -> str:
    parts = [f"Final scores on {count(len(scales), 'task')}, with 95% stratified bootstrap intervals."]
    relative = list(scales["task"][scales["origin"] != "catalogue"])
    if len(relative) < len(scales):
        parts.append("0 is random play; 1 is the peak of published SAC on a Gym task, and 1000 on DeepMind Control.")
    if relative:
        parts.append(
            f"On {listed(relative, 4)}, 1 is the highest return in these curves, and 0 the lowest unless that of "
            "random play is known."
        )
    if left_out:
        parts.append(f"Left out, since not every algorithm has runs there: {listed(left_out)}.")
    return " ".join(parts)


def _banded(algo: str, x_name: str, x: Array, y_name: str, band: Array) -> pd.DataFrame:
    return pd.DataFrame({"algo": algo, x_name: x, y_name: band[0], "low": band[1], "high": band[2]})


def _profiles(scores: Mapping[str, bootstrap.Scores]) -> pd.DataFrame:
    everything = np.concatenate([seeds for tasks in scores.values() for seeds in tasks])
    thresholds = np.linspace(min(0, everything.min()), max(1, everything.max()), THRESHOLDS)
    frames = [_banded(a, "threshold", thresholds, "share", bootstrap.profile(s, thresholds)) for a, s in scores.items()]
    return pd.concat(frames, ignore_index=True)


def _improvement(scores: Mapping[str, bootstrap.Scores], best: str) -> pd.DataFrame:
    few = len(scores) <= _MOST_FOR_ALL_PAIRS
    pairs = combinations(scores, 2) if few else [(best, other) for other in scores if other != best]
    rows = [[x, y, *bootstrap.improvement(scores[x], scores[y])] for x, y in pairs]
    return pd.DataFrame(rows, columns=["algo", "versus", "probability", "low", "high"])


def _efficiency(tasks: Sequence[TaskScores], algos: list[str], scales: Mapping[str, Scale]) -> pd.DataFrame:
    """Tasks differ in length, so each is read at the same shares of its own steps."""
    first = max(run.series.steps[0] / (t.end or 1) for t in tasks for algo in algos for run in t.used[algo])
    shares = np.linspace(first, 1, CHECKPOINTS)
    frames = []
    for algo in algos:
        scores = []
        for task in tasks:
            start = max(run.series.steps[0] for run in task.used[algo])  # guards against rounding at the first share
            steps = np.clip(shares * task.end, start, task.end)
            scores.append(_normalised(values_at(task.used[algo], steps), scales[task.task]))
        frames.append(_banded(algo, "progress", shares, "iqm", bootstrap.iqm_curve(scores)))
    curves = pd.concat(frames, ignore_index=True)
    ends = {task.end for task in tasks}
    return curves.assign(at_step=curves["progress"] * (ends.pop() if len(ends) == 1 else np.nan))
