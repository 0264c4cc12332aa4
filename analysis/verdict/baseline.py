"""Whether a method's final scores are better than a baseline's, on each task and over all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

from mbbench.analysis.core.data import Array
from mbbench.analysis.stats.across_tasks import task_scale
from mbbench.analysis.stats.scores import TaskScores
from mbbench.analysis.verdict.rule import FEWEST_SEEDS, LEVEL, SEED_COUNTS, Combination, Mean
from mbbench.errors import InputError

OVERALL = "overall"

Outcome = Literal["better", "worse", "not shown"]


@dataclass(frozen=True)
class _Side:
    """One method's scores on one task."""

    scores: Array
    complete: Array
    published: bool

    def mean(self, with_lost: bool) -> Mean:
        scores = self.scores if with_lost or not self.complete.any() else self.scores[self.complete]
        return Mean.of(scores)


@dataclass(frozen=True)
class _Pair:
    method: _Side
    baseline: _Side
    weight: float = 1.0


def versus_baseline(
    tasks: Sequence[TaskScores], baseline: str, random_returns: Mapping[str, float | None]
) -> pd.DataFrame:
    """Returns a row for each other method and task, and one for each method that shares several tasks with it."""
    questions = []
    for algo in dict.fromkeys(algo for task in tasks for algo in task.scores if algo != baseline):
        shared = [task for task in tasks if len(task.scores.get(algo, ())) and len(task.scores.get(baseline, ()))]
        normalised = []
        for task in shared:
            pair = _Pair(_side(task, algo), _side(task, baseline))
            questions.append((algo, task.task, [pair]))
            scale = task_scale(task, random_returns.get(task.task))
            normalised.append(replace(pair, weight=1 / (scale.one - scale.zero) / len(shared)))
        if len(shared) > 1:
            questions.append((algo, OVERALL, normalised))
    if not questions:
        raise InputError(f"--baseline {baseline}: no other label has single seeds on a task on which it has them too")

    rows = []
    for algo, task_name, pairs in questions:
        names = {"algo": algo, "baseline": baseline, "task": task_name}
        rows.append(names | _answer(pairs, comparisons=len(questions)))
    return pd.DataFrame(rows).astype({"seeds_needed": "Int64"})


def _side(task: TaskScores, algo: str) -> _Side:
    return _Side(task.scores[algo], task.complete[algo], task.used[algo][0].published)


def _answer(pairs: Sequence[_Pair], comparisons: int) -> dict[str, object]:
    """Lost seeds are padded or left out, on each side in turn, and an answer must hold every way."""
    bounds = []
    for method_with_lost, baseline_with_lost in product((True, False), repeat=2):
        means = [(pair.method.mean(method_with_lost), pair.baseline.mean(baseline_with_lost)) for pair in pairs]
        bounds.append(_bounds(pairs, means, comparisons))
    low = np.min([low for low, _ in bounds])
    high = np.max([high for _, high in bounds])
    counts = [(int(pair.method.complete.sum()), int(pair.baseline.complete.sum())) for pair in pairs]
    outcome = _outcome(low, high, counts, comparisons)

    means = [(pair.method.mean(with_lost=True), pair.baseline.mean(with_lost=True)) for pair in pairs]
    has_lost_seeds = not all(pair.method.complete.all() and pair.baseline.complete.all() for pair in pairs)
    is_open = outcome == "not shown" and not has_lost_seeds
    return {
        "outcome": outcome,
        "difference": float(_difference(pairs, means).value),
        "low": low,
        "high": high,
        "seeds_needed": _seeds_needed(pairs, means, comparisons) if is_open else None,
        "lost_seeds": has_lost_seeds,
    }


def _difference(pairs: Sequence[_Pair], means: Sequence[tuple[Mean, Mean]]) -> Combination:
    terms = []
    for pair, (method, baseline) in zip(pairs, means, strict=True):
        terms += [(pair.weight, method), (-pair.weight, baseline)]
    return Combination(terms)


def _bounds(pairs: Sequence[_Pair], means: Sequence[tuple[Mean, Mean]], comparisons: int) -> tuple[float, float]:
    """Returns Welch's interval, widened by Bonferroni's rule so that all the comparisons' hold together at 95%."""
    if min(mean.count for both in means for mean in both) < FEWEST_SEEDS:
        return np.nan, np.nan
    low, high = _difference(pairs, means).bounds(LEVEL / 2 / comparisons)
    return float(low), float(high)


def _outcome(low: float, high: float, counts: Sequence[tuple[int, int]], comparisons: int) -> Outcome:
    if min(map(min, counts)) < FEWEST_SEEDS or max(map(_chance_of_a_clean_split, counts)) > LEVEL / comparisons:
        return "not shown"
    if low > 0:
        return "better"
    return "worse" if high < 0 else "not shown"


def _chance_of_a_clean_split(counts: tuple[int, int]) -> float:
    """Seeds often either solve a task or fail at it. Those of one side may then all succeed and the other's all fail.

    A t test would see no spread, and be certain. This is the most likely that it can be between equal methods.
    """
    method, baseline = counts
    success_rate = method / (method + baseline)
    return success_rate**method * (1 - success_rate) ** baseline


def _seeds_needed(pairs: Sequence[_Pair], means: Sequence[tuple[Mean, Mean]], comparisons: int) -> int | None:
    """Returns the seeds on each side that would decide, if the means and spreads stayed as they are."""

    def grown(side: _Side, mean: Mean, seeds: int) -> Mean:
        return mean if side.published else replace(mean, count=max(mean.count, seeds))

    for seeds in SEED_COUNTS:
        larger = []
        for pair, (method, baseline) in zip(pairs, means, strict=True):
            larger.append((grown(pair.method, method, seeds), grown(pair.baseline, baseline, seeds)))
        counts = [(method.count, baseline.count) for method, baseline in larger]
        if _outcome(*_bounds(pairs, larger, comparisons), counts, comparisons) != "not shown":
            return seeds
    return None
