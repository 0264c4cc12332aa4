"""The verdict over all of one label's tasks."""

from collections.abc import Sequence
from dataclasses import replace

from mbbench.analysis.text import count, listed
from mbbench.analysis.verdict import rule
from mbbench.analysis.verdict.rule import Contrast, Verdict
from mbbench.analysis.verdict.task import Evidence, far_above, verdict_of


def tested(evidence: Sequence[Evidence]) -> list[Evidence]:
    return [task for task in evidence if task.obstacle is None]


def overall(evidence: Sequence[Evidence], margin: float) -> tuple[Verdict, str]:
    """The verdict, and why."""
    tasks = tested(evidence)
    if not tasks:
        return "inconclusive", "No task could be tested."
    if short := [task for task in tasks if verdict_of(task, margin, len(tasks)) == "falls-short"]:
        return "falls-short", f"It falls short on {_names(short)}."
    capped = [_at_most_level(task) if len(tasks) > 1 and far_above(task, margin) else task.contrasts for task in tasks]
    # Only one source has several alignments, and they apply to all of its tasks alike.
    by_alignment = [[task[min(index, len(task) - 1)] for task in capped] for index in range(max(map(len, capped)))]
    leads = [[rule.pooled_lead(column, margin) for column in zip(*pairs, strict=True)] for pairs in by_alignment]
    verdict = rule.decide(leads, len(tasks))
    whole, final = (
        "{:.2f} [{:.2f}, {:.2f}]".format(*(1 - margin + x for x in (lead.value, *lead.bounds(rule.LEVEL))))
        for lead in leads[0]
    )
    reason = (
        f"Pooled over {count(len(tasks), 'task')}, the ratio is {whole} over the whole range and {final} over its "
        f"last 20%; both intervals must lie above {1 - margin:.2f}."
    )
    if lowered := sum(ratios is not task.contrasts for ratios, task in zip(capped, tasks, strict=True)):
        reason += f" {count(lowered, 'task')} far above the reference went in with a ratio of 1."
    if unlike := [task for task in tasks if task.ruled_out == verdict]:
        return "inconclusive", f"{reason} But on {_names(unlike)}, training and evaluation returns are mixed."
    if verdict == "reproduced" and (missing := [task for task in evidence if task.our_fault]):
        return "inconclusive", f"{reason} But on {_names(missing)}, the runs are too few or too short to test."
    if untested := [task for task in evidence if task.obstacle]:
        reason += f" Not tested: {_names(untested)}."
    return verdict, reason


def _at_most_level(task: Evidence) -> list[list[Contrast]]:
    """A likely mismatch counts as level with its reference, so that it cannot carry the other tasks."""

    def level(contrast: Contrast) -> Contrast:
        shrink, ours = 1 / max(contrast.ratio, 1), contrast.ours
        return replace(contrast, ours=replace(ours, value=ours.value * shrink, variance=ours.variance * shrink**2))

    return [[level(contrast) for contrast in pair] for pair in task.contrasts]


def _names(tasks: Sequence[Evidence]) -> str:
    return listed(task.runs[0].env for task in tasks)
