"""Learning curves, a panel per task: the mean, its 95% t interval, and the single seeds behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mbbench.analysis.data import Array, Curves, Run, Series, Summary, grouped
from mbbench.analysis.intervals import half_width
from mbbench.analysis.steps import reach, reaching, thinned, values_at, with_divergence
from mbbench.analysis.style import Look, add_legend, label, panels, styled
from mbbench.analysis.text import short

_MOST_POINTS = 130  # more would only draw noise; denser curves are averaged down to this
_FEWEST_PUBLISHED_POINTS = 6


def learning_curves(curves: Curves, looks: Mapping[str, Look], random: Mapping[str, float | None]) -> Figure:
    """`random` is each task's random-policy return, which a diverged seed adds to the mean from then on."""
    return _grid(curves, looks, random, "Environment steps")


def wall_clock_curves(curves: Curves, looks: Mapping[str, Look]) -> Figure | None:
    """The same against time, for the runs that logged it. None if none did."""
    timed = [
        (run, time)
        for run in curves.runs
        if (time := run.series.wall_time) is not None and len(time) > 1 and (np.diff(time) >= 0).all() and time[-1] > 0
    ]
    if not timed:
        return None
    longest = max(time[-1] for _, time in timed)
    seconds, unit = (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 120 else (1, "seconds")
    runs = [replace(run, series=Series(time / seconds, run.series.values), diverged_at=None) for run, time in timed]
    return _grid(Curves(runs, quantity=curves.quantity), looks, {}, f"Wall-clock time ({unit})")


def _grid(curves: Curves, looks: Mapping[str, Look], random: Mapping[str, float | None], x_name: str) -> Figure:
    with styled():
        tasks = curves.by_task()
        figure, axes = panels(len(tasks))
        for ax, (task, on_task) in zip(axes, tasks.items(), strict=True):
            _panel(ax, on_task, looks, random.get(task))
            y_name = "Return" if curves.quantity == "return" else label(curves.quantity)
            ax.set(title=label(task, 34), xlabel=x_name, ylabel=y_name)
            ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
            ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        add_legend(figure, {algo: looks[algo] for algo in curves.algos})
    return figure


def _panel(ax: Axes, curves: Curves, looks: Mapping[str, Look], random: float | None) -> None:
    end = _right_edge(curves)
    bands, drawn = {}, []
    faint = float(np.clip(5 / max(sum(not run.published for run in curves.runs), 1), 0.1, 0.45))
    for algo, runs in grouped(curves.runs, lambda run: run.algo).items():
        lines = [_visible(run.series, end) for run in runs]
        if not runs[0].published:
            ax.add_collection(LineCollection(lines, colors=looks[algo].colour, linewidths=0.6, alpha=faint, zorder=1.6))
            drawn += [line[:, 1] for line in lines]
        for run, line in zip(runs, lines, strict=True):
            if len(line) and (run.status in ("failed", "diverged") or len(line) == 1):
                ax.plot(*line[-1], marker="." if run.status == "finished" else "x", color=looks[algo].colour)
        if (band := _mean_of_runs(with_divergence(runs, random), end)) is not None:
            bands[algo] = band
    bands |= {summary.algo: _mean_of_summary(summary, end) for summary in curves.summaries}
    if not bands:
        ax.text(0.5, 0.5, "no points", transform=ax.transAxes, ha="center", color="grey")
        return
    for algo, (steps, mean, width) in bands.items():
        ax.fill_between(steps, mean - width, mean + width, color=looks[algo].colour, alpha=0.15, lw=0, zorder=1.7)
    means = pd.concat(pd.DataFrame({"x": x, "y": y, "algo": algo}) for algo, (x, y, _) in bands.items())
    dashes = {"-": "", "--": (3.5, 1.5), "-.": (5, 1.2, 1, 1.2), ":": (1, 1.2)}
    sns.lineplot(
        means.reset_index(drop=True),
        x="x",
        y="y",
        hue="algo",
        style="algo",
        palette={algo: looks[algo].colour for algo in bands},
        dashes={algo: dashes[looks[algo].dashes] for algo in bands},
        estimator=None,
        legend=False,
        linewidth=1.6,
        ax=ax,
    )
    # The band of two or three seeds can be many times as tall as the data, so the curves set the limits.
    heights = np.concatenate([*drawn, means["y"]])
    low, high = heights.min(), heights.max()
    room = 0.07 * ((high - low) or abs(high) or 1)
    ax.set(xlim=(0, end or 1), ylim=(low - room, high + room))


def _right_edge(curves: Curves) -> float:
    """Published curves often run ten times as long as ours: show only as much of them as makes a comparison."""
    logged = [curve for curve in curves.all if len(curve.series)]
    own = [curve.series.steps[-1] for curve in logged if not curve.published]
    published = [
        curve.series.steps[: _FEWEST_PUBLISHED_POINTS if own else None][-1] for curve in logged if curve.published
    ]
    return float(max([*own, *published], default=0))


def _visible(series: Series, end: float) -> Array:
    shown = slice(np.searchsorted(series.steps, end) + 1)
    return np.column_stack(thinned(series.steps[shown], series.values[shown], _MOST_POINTS))


def _mean_of_runs(runs: Sequence[Run], end: float) -> tuple[Array, Array, Array] | None:
    end = reach(runs, end)
    runs = reaching(runs, end)
    if not runs:
        return None
    start = max(run.series.steps[0] for run in runs)
    steps = np.unique(np.concatenate([run.series.steps for run in runs]).clip(start, end))
    values = np.array([thinned(steps, row, _MOST_POINTS)[1] for row in values_at(runs, steps)])
    deviation = values.std(axis=0, ddof=1) if len(runs) > 1 else np.nan
    return thinned(steps, steps, _MOST_POINTS)[0], values.mean(axis=0), half_width(deviation, len(runs))


def _mean_of_summary(summary: Summary, end: float) -> tuple[Array, Array, Array]:
    shown, count = slice(np.searchsorted(summary.series.steps, end) + 1), summary.count or 1
    deviation = summary.deviation[shown] * np.sqrt(count / max(count - 1, 1))
    return summary.series.steps[shown], summary.series.values[shown], half_width(deviation, count)
