"""How often a verdict's diagnosis points to a planted bug.

    python benchmarks/diagnosis.py OUT

Each bug of tests/support/faulty.py that a training metric can show is run with `quick` on InvertedPendulum, and held
against the sound runs in results/. The other five act outside the update, or only break repeatability.
"""

import argparse
from pathlib import Path

import mbbench
from mbbench.analysis.output.tables import markdown

ROOT = Path(__file__).parents[1]
# Bug: the algorithm that it is planted in, the metric that should tell, and the probe that isolates it.
BUGS = {
    "NoActorGradient": ("sac", "entropy", "action"),
    "ShiftedActions": ("sac", "critic_loss", "action"),
    "ShiftedObservations": ("sac", "critic_loss", "timing"),
    "FrozenTargets": ("sac", "q", "delay"),
    "IgnoresTermination": ("sac", "q", "termination"),
    "TimeLimitIsTerminal": ("sac", "q", "truncation"),
    "RollsOutPastTheEnd": ("mbpo", "q", "termination"),
}
# Algorithm: its sound runs, and their physics.
SOUND = {"sac": ("quick/sac-quick", "installed"), "mbpo": ("mbpo-pendulum/mbpo-quick", "mujoco210")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="for the runs; those that are there already are used")
    out = parser.parse_args().out
    rows = [["Bug", "Verdict", "Telling metric", "Its rank", "The first three", "Its probe is named"]]
    for bug, (algo, metric, probe) in BUGS.items():
        agent = f"{ROOT}/tests/support/faulty.py:{bug}"
        sound, physics = SOUND[algo]
        for seed in (10, 11, 12):
            options = {"preset": "quick", "steps": 3000, "set": {"env.physics": physics}, "device": "cpu"}
            mbbench.train(mbbench.Sweep(algos=agent, seeds=[seed], name=bug, out=out, **options))
        (task,) = mbbench.validate(out / bug, against=ROOT / "results" / sound).tasks
        ranked = [one.name for one in task.diagnosis.metrics] if task.diagnosis else []
        rank = str(ranked.index(metric) + 1) if metric in ranked else "-"
        named = task.diagnosis and probe in task.diagnosis.probes
        rows.append([bug, task.verdict, metric, rank, ", ".join(ranked[:3]), "yes" if named else "no"])
    print(markdown(rows))


if __name__ == "__main__":
    main()
