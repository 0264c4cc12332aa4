"""Each run's final score, over steps that all algorithms on its task have reached."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mbbench.analysis.data import Array, Curves, Run, Summary, grouped, head_count
from mbbench.analysis.intervals import STATISTICS, Estimate, seed_statistics
from mbbench.analysis.steps import final_start, mean_between, reach, reaching, with_divergence
from mbbench.analysis.text import short

ESTIMATE_COLUMNS = [f"{name}{part}" for name in STATISTICS for part in ("", "_low", "_high")]


@dataclass(frozen=True)
class TaskScores:
    task: str
    start: float
    end: float
    """The scores are means from `start` to `end`."""
    runs: dict[str, list[Run]]
    """By algorithm."""
    used: dict[str, list[Run]]
    """Those of the runs that reach `end`, with diverged ones continued."""
    scores: dict[str, Array]
    summaries: Sequence[Summary]


def score_task(task: str, curves: Curves, random: float | None) -> TaskScores:
    runs = grouped(curves.runs, lambda run: run.algo)
    horizon = max((int(run.series.steps[-1]) for run in curves.runs if len(run.series)), default=0)
    continued = {algo: with_divergence(seeds, random, horizon) for algo, seeds in runs.items()}
    end = _shared_end(continued, curves.summaries)
    used = {algo: reaching(seeds, end) for algo, seeds in continued.items()}
    first = max((run.series.steps[0] for seeds in used.values() for run in seeds), default=0)
    start = max(final_start(0, end), float(first))
    scores = {
        algo: np.array([mean_between(run.series.steps, run.series.values, start, end) for run in seeds])
        for algo, seeds in used.items()
    }
    return TaskScores(task, start, end, runs, used, scores, curves.summaries)


def _shared_end(runs: dict[str, list[Run]], summaries: Sequence[Summary]) -> float:
    """An algorithm whose every seed crashed or is still under way does not cut short the ones that are done."""
    ends = {algo: end for algo, seeds in runs.items() if (end := reach(seeds)) > 0}
    own = {algo: end for algo, end in ends.items() if not runs[algo][0].published}
    done = [end for algo, end in own.items() if any(run.status in ("finished", "diverged") for run in runs[algo])]
    published = [end for algo, end in ends.items() if algo not in own]
    return float(min([*(done or own.values()), *published, *(s.series.steps[-1] for s in summaries)], default=0))


def task_table(tasks: Sequence[TaskScores]) -> pd.DataFrame:
    """A row per task and algorithm, with t intervals over seeds."""
    rows = []
    for task in tasks:
        for algo, scores in task.scores.items():
            note = "; ".join(filter(None, [head_count(task.runs[algo], task.used[algo]), _beyond(task, algo)]))
            if task.runs[algo][0].published and not len(scores):
                note = "has no points at these steps"
            rows.append(_row(task, algo, len(scores), seed_statistics(scores), note))
        for summary in task.summaries:
            estimates, series = dict.fromkeys(STATISTICS, Estimate(np.nan)), summary.series
            if series.steps[0] <= task.start:
                estimates["mean"] = Estimate(mean_between(series.steps, series.values, task.start, task.end))
            rows.append(_row(task, summary.algo, summary.count or 0, estimates, "only the mean of its runs is known"))
    return pd.DataFrame(rows, columns=["task", "algo", "seeds", "scored_from", "scored_to", *ESTIMATE_COLUMNS, "note"])


def _beyond(task: TaskScores, algo: str) -> str:
    """One short algorithm cuts the range for all, which would otherwise hide where the others got to."""
    end = reach(task.used[algo])
    if not task.used[algo] or task.runs[algo][0].published or final_start(0, end) <= task.end:
        return ""
    scores = [
        mean_between(r.series.steps, r.series.values, final_start(0, end), end) for r in reaching(task.used[algo], end)
    ]
    return f"goes on to step {short(end)}, with a mean of {np.mean(scores):.5g} over its last 20%"


def _row(task: TaskScores, algo: str, seeds: int, estimates: dict[str, Estimate], note: str) -> list[object]:
    numbers = [number for name in STATISTICS for number in estimates[name]]
    return [task.task, algo, seeds, round(task.start), round(task.end), *numbers, note]
