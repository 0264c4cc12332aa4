"""Copies a finished sweep's curves and records into a folder of results/, and plots them there."""

import argparse
import shutil
from pathlib import Path

import mbbench
from mbbench.analysis.style import rendered
from mbbench.runs import find_runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the sweep's --out")
    parser.add_argument("name", help="the folder of results/ that holds its sweep.toml")
    args = parser.parse_args()
    target = Path(__file__).parent / args.name
    for run in find_runs(args.runs):
        state = status.state if (status := run.status()) else "queued"
        if state not in ("finished", "diverged"):
            print(f"Left out until it has run to its end: {run.path} ({state})")
            continue
        copy = target / run.path.relative_to(args.runs)
        copy.mkdir(parents=True, exist_ok=True)
        for name in ("run.json", "curve.csv", "episodes.csv", "metrics.csv"):
            shutil.copy(run.path / name, copy)
        if state == "diverged":  # which its curve need not show
            shutil.copy(run.path / "status.json", copy)
    # Without published curves, which are not ours to keep.
    figures = mbbench.compare([run.path for run in find_runs(target)]).figures()
    for name in figures.keys() & {"curves", "loss_weights"}:
        (target / f"{name}.png").write_bytes(rendered(figures[name], "png", 130))


if __name__ == "__main__":
    main()
