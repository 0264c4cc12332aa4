"""Writes analysis/published/recorded.json: the finished runs here that have a preset's own settings."""

from pathlib import Path

from mbbench.algos.registry import ALGORITHMS
from mbbench.analysis.published.recorded import packed
from mbbench.analysis.readers.run_folders import read_run
from mbbench.runs import find_runs

HERE = Path(__file__).parent
TARGET = HERE.parent / "analysis" / "published" / "recorded.json"


def content() -> str:
    runs = [read_run(folder) for folder in find_runs(HERE) if HERE / "runs" not in folder.path.parents]
    sound = [run for run in runs if run.method in ALGORITHMS and run.status == "finished" and not run.record.departures]
    return packed(sound)


if __name__ == "__main__":
    TARGET.write_text(content())
