"""Runs every probe on some seeds, and prints the rows of results/probes.csv."""

import argparse
import sys
import time

import mbbench
from mbbench.algos.registry import ALGORITHMS
from mbbench.sweeps.probe import ProbeResult


def show(result: ProbeResult) -> None:
    print(f"{result.name}: {result.outcome}, {result.detail}", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algos", nargs="*", default=list(ALGORITHMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    print("algo,seed,passed,skipped,failed,cpu_seconds")
    for algo, seed in ((algo, seed) for algo in args.algos for seed in args.seeds):
        start = time.process_time()
        outcomes = [result.outcome for result in mbbench.probe(algo, seed=seed, on_result=show)]
        counts = map(outcomes.count, ("passed", "skipped", "failed"))
        print(algo, seed, *counts, round(time.process_time() - start), sep=",", flush=True)


if __name__ == "__main__":
    main()
