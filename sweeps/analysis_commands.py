"""The commands that read curves. They import the analysis libraries only when they run, so `--help` stays quick."""

import argparse
import sys
from pathlib import Path


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("curves", help="print the points as CSV", allow_abbrev=False)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.set_defaults(run=_curves)


def list_published() -> int:
    print("No published curves are catalogued.")
    return 0


def _curves(args: argparse.Namespace) -> int:
    from mbbench.analysis.data import Curves
    from mbbench.analysis.readers.run_folders import read_run
    from mbbench.analysis.tables import csv
    from mbbench.runs import find_runs

    sys.stdout.write(csv(Curves([read_run(run) for path in args.paths for run in find_runs(path)]).points()))
    return 0
