"""Verdicts in words, for the terminal and the report."""

import shlex
from collections.abc import Sequence

from mbbench import text
from mbbench.analysis.core.data import grouped
from mbbench.analysis.verdict.results import Diagnosis, MetricDifference, OverallVerdict, TaskVerdict
from mbbench.text import Rows, count, figure, listed, percent, short

VERDICT_WORDS = {"reproduced": "reproduced", "falls-short": "falls short", "inconclusive": "inconclusive"}
SHOWN_METRICS = 3


def qualifiers(result: TaskVerdict | OverallVerdict) -> str:
    """What a reader of the verdict's one word must also know. It follows that word."""
    words = ""
    if result.last_step is not None and result.coverage < 1:
        words += f" up to step {short(result.last_step)}, {percent(result.coverage)} of the reference"
    if result.left_out:
        words += f", with {count(len(result.left_out), 'seed')} left out by name"
    if result.accepted:
        words += f", with {listed(result.accepted)} accepted"
    if isinstance(result, OverallVerdict) and result.recorded_reference:
        words += ", against this project's own runs and not the paper's"
    return words


def headline(task: TaskVerdict) -> str:
    if task.reference is None:
        return f"{task.algo} on {task.env}: no verdict"
    return f"{task.algo} on {task.env} against {task.reference}: {VERDICT_WORDS[task.verdict]}{qualifiers(task)}"


def statistic_rows(task: TaskVerdict) -> Rows:
    rows = [[f"mean {task.quantity}", "steps", "runs", "reference", "target", "ratio [90% interval]"]]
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
    found = []
    if task.statistics:
        theirs = f"the mean of {task.reference_seeds or 'its runs'}" if task.fixed_target else task.reference_seeds
        found.append(
            f"{count(task.seeds, 'seed')} against {theirs}. "
            f"Ratios are of the gains over random play ({task.random_return:g})."
        )
    if task.lost:
        groups = grouped(task.lost, task.lost.__getitem__).items()
        found.append(f"Lost: {listed(f'seed {listed(seeds)} ({gaps})' for gaps, seeds in groups)}.")
    if task.statistics and task.statistics[0].ratio_at_worst is not None:
        whole, final = (f"{one.ratio_at_worst:z.2f}" for one in task.statistics)
        found.append(f"With the lost seeds padded with random play, the ratios are {whole} and {final}.")
    if task.below_margin:
        start, end = map(short, task.below_margin)
        found.append(f"The curves part at step {start}: the runs' mean is below the target from there to step {end}.")
    elif task.statistics and task.statistics[0].ratio is not None:
        found.append("The runs' mean keeps up with the target all along the curve.")
    if task.diagnosis:
        found += diagnosis_lines(task.diagnosis)
    elif task.verdict == "falls-short":
        found.append("For a port that is an mbbench agent, `mbbench probe` finds the usual faults in minutes.")
    return found


def diagnosis_lines(diagnosis: Diagnosis) -> list[str]:
    if diagnosis.metrics:
        metrics = "; ".join(map(_metric_words, diagnosis.metrics[:SHOWN_METRICS]))
        lines = [f"Beside the runs of {diagnosis.against}, these metrics differ first and most: {metrics}."]
    else:
        lines = [f"No metric differs clearly from the runs of {diagnosis.against}."]
    if diagnosis.settings:
        settings = (f"{one.name} {one.ours} against {one.reference}" for one in diagnosis.settings)
        lines.append(f"Settings that differ from theirs, the largest first: {listed(settings, 6)}.")
    only = f" --only {' '.join(diagnosis.probes)}" if diagnosis.probes else ""
    return [*lines, f"To look for the fault, run: mbbench probe {shlex.quote(diagnosis.agent)}{only}"]


def _metric_words(metric: MetricDifference) -> str:
    words = f"{metric.name} is {metric.ours:.3g} against {metric.reference:.3g}"
    if metric.reference and metric.ours / metric.reference >= 3:
        words += f" ({metric.ours / metric.reference:,.0f} times)"
    return f"{words} from step {short(metric.since)}"


def describe(tasks: Sequence[TaskVerdict], algos: Sequence[OverallVerdict], left_out: Sequence[str]) -> str:
    blocks = []
    said = set()
    for task in tasks:
        # What holds for a whole source is said once, not under each of twenty tasks.
        notes = [note for note in task.notes if (task.algo, note) not in said or note.startswith(("Of ", "Copies "))]
        said |= {(task.algo, note) for note in notes}
        warnings = [f"Warning: {doubt}" for doubt in task.doubts.values()]
        lines = [text.paragraph(headline(task), hanging="    ")]
        lines += [text.paragraph(line, indent="  ") for line in [task.reason, *warnings]]
        if task.statistics:
            lines += text.columns(statistic_rows(task), indent="    ")
        lines += [text.paragraph(line, indent="  - ", hanging="    ") for line in findings(task) + notes]
        blocks.append("\n".join(lines))
    if left_out:
        blocks.append(text.paragraph(f"Left out by name: {', '.join(left_out)}.", "", "  "))
    for label in algos:
        task_count = sum(task.algo == label.algo for task in tasks)
        verdict = f"Verdict for {label.algo}: {VERDICT_WORDS[label.verdict]}{qualifiers(label)}"
        lines = [text.paragraph(verdict, "", "    ")]
        if task_count > 1:
            lines.append(text.paragraph(label.reason, "  "))
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
