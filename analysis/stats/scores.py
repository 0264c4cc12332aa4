"""Each run's final score, over steps that all algorithms on its task have reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mbbench.analysis.core.data import Array, Curves, Run, Series, SetAside, Summary, grouped, seed_fates
from mbbench.analysis.stats.gaps import Gap, find_gaps, with_gaps_filled
from mbbench.analysis.stats.intervals import STATISTICS, Estimate, seed_statistics, widened
from mbbench.analysis.stats.steps import (
    FINAL_SHARE,
    continued_after_divergence,
    covering,
    final_start,
    is_done,
    mean_between,
    shared_end,
    with_points,
)
from mbbench.text import short

ESTIMATE_COLUMNS = [
    "iqm",
    "iqm_low",
    "iqm_high",
    "mean",
    "mean_low",
    "mean_high",
    "median",
    "median_low",
    "median_high",
]


@dataclass(frozen=True)
class TaskScores:
    """The final scores on one task. Each is a run's mean from `start` to `end`, and each dict is by algorithm."""

    task: str
    start: float
    end: float
    runs: dict[str, list[Run]]
    """These are all the runs, as they were read."""
    used: dict[str, list[Run]]
    """These runs are scored. Diverged and lost seeds go on as random play in them."""
    scores: dict[str, Array]
    """There is a score for each run in `used`."""
    complete: dict[str, Array]
    """For each run in `used`, this says whether its curve has no gap."""
    summaries: Sequence[Summary]
    set_aside: Sequence[SetAside]

    @property
    def holds_rates(self) -> bool:
        return any(runs[0].is_rate for runs in self.runs.values())


def score_task(
    task: str, curves: Curves, random_return: float | None, up_to: float | None = None, share: float = FINAL_SHARE
) -> TaskScores:
    """Scores the curves of one task. Without `random_return`, the lowest logged value stands in for random play."""
    runs = grouped(curves.runs, lambda run: run.algo)
    logged = with_points(curves.runs)
    horizon = max((int(run.series.steps[-1]) for run in logged), default=0)
    continued = {algo: continued_after_divergence(seeds, random_return, horizon) for algo, seeds in runs.items()}
    end = min(_scored_end(continued, curves.summaries), up_to or np.inf)
    only_published = all(curve.published for curve in curves.all)
    if random_return is None:
        random_return = min((run.series.values.min() for run in logged), default=0.0)

    used = {}
    complete = {}
    start = final_start(0, end, share)
    for algo, seeds in continued.items():
        if seeds[0].published or not end:
            # The steps that a publication omits say nothing about its algorithm, so its short seeds are only dropped.
            used[algo] = covering(_with_last_episodes_held(seeds, end), end)
            complete[algo] = np.ones(len(used[algo]), bool)
        else:
            gaps = _gaps(seeds, end)
            used[algo] = [with_gaps_filled(run, gaps[run], random_return) for run in seeds]
            complete[algo] = np.array([not gaps[run] for run in seeds])
        if only_published or not seeds[0].published:
            for run in used[algo]:
                start = max(start, float(run.series.steps[0]))

    # A published curve that starts too late for these steps gets no score. It must not move them for the others.
    for algo, seeds in used.items():
        if seeds and seeds[0].published:
            used[algo] = covering(seeds, start)
            complete[algo] = np.ones(len(used[algo]), bool)

    scores = {algo: _means_between(seeds, start, end) for algo, seeds in used.items()}
    return TaskScores(task, start, end, runs, used, scores, complete, curves.summaries, curves.set_aside)


def _with_last_episodes_held(seeds: Sequence[Run], end: float) -> Sequence[Run]:
    """Training returns are logged when an episode ends, so a seed that went on to `end` may show nothing that late."""
    if seeds[0].protocol.returns != "train" or seeds[0].protocol.smoothing:
        return seeds
    longest_episode = max(np.diff(run.series.steps).max(initial=0) for run in seeds)

    def held(run: Run) -> Run:
        steps, values = run.series.steps, run.series.values
        if not 0 < end - steps[-1] <= longest_episode:
            return run
        return replace(run, series=Series(np.append(steps, end), np.append(values, values[-1])))

    return [held(run) for run in with_points(seeds)]


def _means_between(runs: Sequence[Run], start: float, end: float) -> Array:
    return np.array([mean_between(run.series.steps, run.series.values, start, end) for run in runs])


def _gaps(seeds: Sequence[Run], end: float) -> dict[Run, list[Gap]]:
    """Finds each seed's gaps. It is held to the start and the spacing of the best-logged one, and must reach `end`."""
    logged = [run.series.steps for run in with_points(seeds)]
    start = min((steps[0] for steps in logged), default=0)
    spacing = min((np.diff(steps).max() for steps in logged if len(steps) > 1), default=end)
    gaps = {}
    for run in seeds:
        steps = run.series.steps
        if not len(steps) or steps[0] > end:
            gaps[run] = [Gap("all", 0, end)]
        elif steps[-1] < end:
            gaps[run] = [Gap("end", steps[-1], end)]
        elif run.diverged_at is None:
            gaps[run] = find_gaps(run, start, end, spacing)
        else:
            gaps[run] = []
    return gaps


def _scored_end(runs: Mapping[str, Sequence[Run]], summaries: Sequence[Summary]) -> float:
    """Returns the last step that all algorithms have reached. Published ones only count where there are no others.

    An algorithm whose seeds have all crashed or are still under way does not cut short the ones that are done.
    """
    published_ends = [summary.series.steps[-1] for summary in summaries if summary.published]
    done_ends = [summary.series.steps[-1] for summary in summaries if not summary.published]
    unfinished_ends = []
    for seeds in runs.values():
        not_failed = [run for run in seeds if run.status != "failed"]
        end = shared_end(not_failed or seeds)
        if end <= 0:
            continue
        if seeds[0].published:
            published_ends.append(end)
        elif any(map(is_done, seeds)):
            done_ends.append(end)
        else:
            unfinished_ends.append(end)
    return float(min(done_ends or unfinished_ends or published_ends, default=0))


def task_table(tasks: Sequence[TaskScores]) -> pd.DataFrame:
    """Returns a row for each task and algorithm, with t intervals over the seeds."""
    rows = []
    for task in tasks:
        for algo, scores in task.scores.items():
            rows.append(_row(task, algo, len(scores), _seed_estimates(task, algo), _note(task, algo)))
        for summary in task.summaries:
            estimates = _summary_estimates(task, summary)
            end = summary.series.steps[-1]
            note = _ends_earlier(end) if end < task.end else "only the mean of its runs is known"
            rows.append(_row(task, summary.algo, summary.count or 0, estimates, note))
    return pd.DataFrame(rows, columns=["task", "algo", "seeds", "scored_from", "scored_to", *ESTIMATE_COLUMNS, "note"])


def _row(task: TaskScores, algo: str, seeds: int, estimates: Mapping[str, Estimate], note: str) -> list[object]:
    row: list[object] = [task.task, algo, seeds, round(task.start), round(task.end)]
    for name in STATISTICS:
        row.extend(estimates[name])
    row.append(note)
    return row


def _seed_estimates(task: TaskScores, algo: str) -> dict[str, Estimate]:
    """Pads the lost seeds with random play, and widens each interval to also hold the one without them."""
    with_lost = seed_statistics(task.scores[algo])
    without_lost = seed_statistics(task.scores[algo][task.complete[algo]])
    estimates = {name: Estimate(*widened(with_lost[name], without_lost[name])) for name in STATISTICS}
    return {name: _as_a_rate(one) for name, one in estimates.items()} if task.holds_rates else estimates


def _as_a_rate(estimate: Estimate) -> Estimate:
    """Seeds that agree on a success rate give no interval, since a few of them easily agree by chance."""
    if not estimate.high > estimate.low:
        return Estimate(estimate.value)
    return Estimate(estimate.value, max(estimate.low, 0), min(estimate.high, 1))


def _summary_estimates(task: TaskScores, summary: Summary) -> dict[str, Estimate]:
    """A mean curve gives only the mean score, and no interval."""
    estimates = dict.fromkeys(STATISTICS, Estimate(np.nan))
    series = summary.series
    if series.steps[0] <= task.start and task.end <= series.steps[-1]:
        estimates["mean"] = Estimate(mean_between(series.steps, series.values, task.start, task.end))
    return estimates


def _ends_earlier(end: int) -> str:
    return f"it ends at step {short(end)}; to score all there, add --score-at {end}"


def _note(task: TaskScores, algo: str) -> str:
    if task.runs[algo][0].published and not task.used[algo]:
        ends = [run.series.steps[-1] for run in with_points(task.runs[algo])]
        if ends and max(ends) < task.end:
            return _ends_earlier(max(ends))
        return "has no points at these steps"
    parts = [_note_on_seeds(task, algo), _note_on_rules(task, algo)]
    parts += [f"seed {aside.run.seed} is {aside.fate}" for aside in task.set_aside if aside.run.algo == algo]
    parts.append(_note_on_later_steps(task, algo))
    return "; ".join(part for part in parts if part)


def _note_on_rules(task: TaskScores, algo: str) -> str:
    """Names each label's protocol, where they differ."""
    rules = {label: runs[0].protocol.rules for label, runs in task.runs.items()}
    return f"under the {rules[algo]} protocol" if rules[algo] and len(set(rules.values()) - {None}) > 1 else ""


def _note_on_seeds(task: TaskScores, algo: str) -> str:
    """Says what became of the seeds that did not simply finish."""
    complete = task.complete[algo]
    if complete.all():
        return seed_fates(task.runs[algo], task.used[algo])
    complete_runs = [run for run, is_complete in zip(task.used[algo], complete, strict=True) if is_complete]
    note = seed_fates(task.runs[algo], complete_runs, "padded with random play")
    if complete_runs:
        note += f"; without those the mean is {task.scores[algo][complete].mean():.5g}"
    return note


def _note_on_later_steps(task: TaskScores, algo: str) -> str:
    """Says where a long algorithm got to. A short one cuts the range for all, which would otherwise hide that."""
    runs = task.used[algo]
    if not runs or runs[0].published:
        return ""
    end = shared_end(runs)
    start = final_start(0, end)
    if start <= task.end:
        return ""
    mean = _means_between(covering(runs, end), start, end).mean()
    return f"goes on to step {short(end)}, with a mean of {mean:.5g} over its last 20%"
