"""Prints the ratios that published SAC gets against MBPO's authors, which show how much a ratio of ours means."""

import argparse

from mbbench.analysis.published import catalogue
from mbbench.analysis.published.library import Library
from mbbench.analysis.verdict.evidence import Terms
from mbbench.analysis.verdict.references import Published
from mbbench.analysis.verdict.validation import run_validation

SAC_SOURCES = ("sac:simbav2", "sac:nnabla")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("up_to", type=int, help="the last step of the runs that the ratios are to be read beside")
    args = parser.parse_args()
    for label in SAC_SOURCES:
        sac = Library().curves(catalogue.named(label)[0], args.task)
        validation, _ = run_validation(sac, Published("mbpo:authors"), terms=Terms(up_to=args.up_to))
        (task,) = validation.tasks
        print(f"{label}, {task.seeds} seeds: {task.verdict}")
        for one in task.statistics:
            if one.ratio_interval:
                low, high = one.ratio_interval
                print(f"  steps {one.start} to {one.end}: {one.ratio:.2f} [{low:.2f}, {high:.2f}]")


if __name__ == "__main__":
    main()
