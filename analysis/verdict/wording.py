"""Verdicts in words, for the terminal and the report."""

from mbbench.analysis import text
from mbbench.analysis.tables import Rows
from mbbench.analysis.text import figure, short
from mbbench.analysis.verdict.results import TaskVerdict, Validation

VERDICT_WORDS = {"reproduced": "reproduced", "falls-short": "falls short", "inconclusive": "inconclusive"}
FAR_ABOVE = (
    "The runs lie far above the reference. A mismatch is likelier than a better port: check the unit of the steps "
    "(--step-scale, --step-offset), the task and its time limit."
)


def headline(task: TaskVerdict) -> str:
    if task.reference is None:
        return f"{task.algo} on {task.env}: no verdict"
    return f"{task.algo} on {task.env} against {task.reference}: {VERDICT_WORDS[task.verdict]}"


def statistic_rows(task: TaskVerdict) -> Rows:
    rows = [["mean return", "steps", "runs", "reference", "target", "ratio [90% interval]"]]
    for name, one in zip(("whole range", "last 20%"), task.statistics, strict=False):
        ratio = text.NOTHING if one.ratio is None else figure(one.ratio, 1)
        if one.ratio is not None and one.ratio_interval:
            ratio = text.estimate(one.ratio, *one.ratio_interval, 1)
        returns = [
            figure(value, max(abs(one.ours), abs(one.reference))) for value in (one.ours, one.reference, one.target)
        ]
        rows.append([name, f"{short(one.start)} to {short(one.end)}", *returns, ratio])
    return rows


def findings(task: TaskVerdict) -> list[str]:
    if not task.statistics:
        return []
    theirs = f"the mean of {task.reference_seeds or 'its runs'}" if task.fixed_target else task.reference_seeds
    found = [
        f"{text.count(task.seeds, 'seed')} against {theirs}, over {task.coverage:.0%} of the reference's steps. "
        f"Ratios are of the gains over random play ({task.random_return:g})."
    ]
    if task.below_margin:
        found.append("The runs' mean is below the target from step {} to {}.".format(*map(short, task.below_margin)))
    elif task.statistics[0].ratio is not None:
        found.append("The runs' mean keeps up with the target all along the curve.")
    if len(task.statistics) > 2 and task.statistics[0].ratio is not None:
        ratios = [[one.ratio or 0 for one in task.statistics[index::2]] for index in (0, 1)]
        whole, final = (f"{min(values):.2f} to {max(values):.2f}" for values in ratios)
        found.append(f"Across alignments of the smoothing, the ratios run from {whole} and from {final}.")
    return found


def describe(validation: Validation) -> str:
    blocks, said = [], set()
    for task in validation.tasks:
        # What holds for a whole source is said once, not under each of twenty tasks.
        notes = [note for note in task.notes if (task.algo, note) not in said or note.startswith("Of ")]
        said |= {(task.algo, note) for note in notes}
        lines = [
            text.paragraph(headline(task), "", "    "),
            *(text.paragraph(line, "  ") for line in [task.reason, *[f"Warning: {FAR_ABOVE}"] * task.far_above]),
            *(text.columns(statistic_rows(task), "    ") if task.statistics else []),
            *(text.paragraph(line, "  - ", "    ") for line in [*findings(task), *notes]),
        ]
        blocks.append("\n".join(lines))
    for label in validation.algos:
        tasks = [task for task in validation.tasks if task.algo == label.algo]
        lines = [text.paragraph(f"Verdict for {label.algo}: {VERDICT_WORDS[label.verdict]}", "", "    ")]
        lines += [text.paragraph(label.reason, "  ")] * (len(tasks) > 1)
        lines += ["  Mind the warning above."] * any(task.far_above for task in tasks)
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
