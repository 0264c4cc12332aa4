"""This project's own runs, with their metrics. They ship in the package, as references and for diagnoses.

results/pack.py writes recorded.json from the run folders in results/.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from mbbench.analysis.core.data import Curves, Run, Series
from mbbench.analysis.published.catalogue import RECORDED_FILE, Reference, recorded_entries
from mbbench.analysis.readers.run_folders import run_of
from mbbench.runs import RunRecord

FORMAT = 1
SOURCE = "mbbench"


@cache
def recorded_runs() -> list[Run]:
    return [_unpacked(entry) for entry in recorded_entries()]


def recorded_curves(reference: Reference, task: str) -> Curves:
    """The reference's seeds on one task. They are drawn and scored as published ones are."""
    wanted = (reference.label, task, reference.source.protocol.physics)
    seeds = [run for run in recorded_runs() if (run.algo, run.task, run.protocol.physics) == wanted]
    checksums = {RECORDED_FILE.name: hashlib.sha256(RECORDED_FILE.read_bytes()).hexdigest()}
    return Curves([replace(run, published=True, checksums=checksums) for run in seeds])


def packed(runs: Sequence[Run]) -> str:
    """The text of recorded.json, with a line for each run."""
    lines = ",\n".join(json.dumps(_entry(run), separators=(",", ":")) for run in runs)
    return f'{{"format": {FORMAT}, "runs": [\n{lines}\n]}}\n'


def _entry(run: Run) -> dict[str, Any]:
    assert run.record
    metrics = {
        name: [series.steps.tolist(), [float(f"{value:.3g}") for value in series.values]]
        for name, series in run.metrics().items()
    }
    return {
        "record": run.record.model_dump(mode="json", exclude={"segments", "notes"}, exclude_defaults=True),
        "curve": [run.series.steps.tolist(), run.series.values.tolist()],
        "metrics": metrics,
    }


def _unpacked(entry: Mapping[str, Any]) -> Run:
    record = RunRecord.model_validate(entry["record"])
    labelled = record.model_copy(update={"label": f"{record.label}:{SOURCE}"})
    return run_of(labelled, _series(entry["curve"]), labelled.label, partial(_metrics, entry["metrics"]))


def _metrics(columns: Mapping[str, Any]) -> dict[str, Series]:
    return {name: _series(points) for name, points in columns.items()}


def _series(points: Sequence[Sequence[float]]) -> Series:
    return Series(np.array(points[0], np.int64), np.array(points[1], float))
