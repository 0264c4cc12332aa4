"""Rewrites the table of results/README.md from the files beside it. Verdicts need the published curves."""

import re
from pathlib import Path

import pandas as pd

import mbbench
from mbbench.algos.registry import ALGORITHMS
from mbbench.runs import RunFolder, find_runs
from mbbench.task_suites import suite_of

HERE = Path(__file__).parent
NOT_RUN = "not run"


def probes(algo: str) -> str:
    rows = pd.read_csv(HERE / "probes.csv").query("algo == @algo")
    if rows.empty:
        return NOT_RUN
    skipped = f"; {rows.skipped.max()} do not apply" if rows.skipped.any() else ""
    return f"pass on {(rows.failed == 0).sum()} of {len(rows)} seeds, in {rows.cpu_seconds.max()} s at most{skipped}"


def parity(algo: str) -> str:
    rows = pd.read_csv(HERE / "parity.csv").query("algo == @algo")
    if rows.empty:
        return NOT_RUN
    only = f", {rows.part.item()} only" if len(rows) == 1 and rows.part.item() != "all" else ""
    return f"{rows.difference.max():.0e} with {rows.peer.iloc[0]}{only}"


def as_preset(algo: str, preset: str) -> dict[str, list[RunFolder]]:
    """The runs that have reached their end, with none of the preset's settings changed, by task."""
    found: dict[str, list[RunFolder]] = {}
    for run in find_runs(HERE):
        record = run.record()
        status = run.status()
        kept = HERE / "runs" not in run.path.parents and (status is None or status.state == "diverged")
        if kept and (record.algo, record.preset) == (algo, preset) and not record.departures:
            found.setdefault(record.task + ", pixels" * (record.obs == "pixels"), []).append(run)
    return found


def learning(algo: str) -> str:
    parts = []
    for task, runs in as_preset(algo, "quick").items():
        quantity = suite_of(runs[0].record().task).quantity
        curves = [pd.read_csv(run.curve)[quantity] for run in runs]
        start = sum(curve.iloc[0] for curve in curves) / len(curves)
        style = ".0%" if quantity == "success" else ".0f"
        ends = ", ".join(format(curve.tail(3).mean(), style) for curve in curves)
        parts.append(f"{task}: {start:{style}} → {ends}")
    return "<br>".join(parts) or NOT_RUN


def verdicts(algo: str) -> str:
    by_task = as_preset(algo, "paper")
    if not by_task:
        return NOT_RUN
    try:
        validation = mbbench.validate([run.path for runs in by_task.values() for run in runs])
    except mbbench.InputError as error:
        if "MBBENCH_MIRROR" in str(error):
            raise
        return f"{', '.join(by_task)}: no published curve"
    parts = []
    for task in validation.tasks:
        if task.reference is None or task.recorded_reference:
            parts.append(f"{task.env}: no published curve")
        elif not task.statistics:
            parts.append(f"{task.env}: too short for a verdict against `{task.reference}`")
        else:
            parts.append(f"{task.env}: {task.verdict}, over {task.coverage:.1%} of `{task.reference}`")
    if sum(bool(task.statistics) and not task.recorded_reference for task in validation.tasks) > 1:
        parts.append(f"Together: **{validation.verdict}**")
    return "<br>".join(dict.fromkeys(parts))


def table() -> str:
    rows = [["", "Probes", "Parity", "Learns with `quick`", "Verdict, with `paper`"], ["---"] * 5]
    rows += [[f"`{algo}`", probes(algo), parity(algo), learning(algo), verdicts(algo)] for algo in ALGORITHMS]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    page = HERE / "README.md"
    page.write_text(re.sub(r"(?<=<!-- table.py -->\n)(\|.*\n)*", lambda _: table(), page.read_text()))
