"""The verdict over all of one label's tasks."""

from collections.abc import Sequence
from dataclasses import replace

from mbbench.analysis.verdict import rule
from mbbench.analysis.verdict.doubts import far_above
from mbbench.analysis.verdict.evidence import Evidence
from mbbench.analysis.verdict.rule import Contrast, Verdict
from mbbench.analysis.verdict.task import reservation, verdict_of
from mbbench.text import count, listed


def tested(evidence: Sequence[Evidence]) -> list[Evidence]:
    return [task for task in evidence if task.obstacle is None]


def overall(evidence: Sequence[Evidence], margin: float) -> tuple[Verdict, str]:
    """The verdict, and why."""
    tasks = tested(evidence)
    if not tasks:
        return "inconclusive", "No task could be tested."
    if short := [task for task in tasks if verdict_of(task, margin, len(tasks)) == "falls-short"]:
        return "falls-short", f"It falls short on {_names(short)}."

    # A likely mismatch counts as level with its reference, so that it cannot carry the other tasks.
    capped = [len(tasks) > 1 and far_above(task, margin) for task in tasks]

    def pooled(by_task: list[list[Contrast]]) -> list[rule.Combination]:
        pairs = zip(by_task, capped, strict=True)
        return rule.pooled_leads([_at_most_level(pair) if cap else pair for pair, cap in pairs], margin)

    leads = pooled([task.contrasts for task in tasks])
    verdict = rule.decide(leads, len(tasks))
    whole, final = (_ratio_with_interval(lead, margin) for lead in leads)
    reason = (
        f"Pooled over {count(len(tasks), 'task')}, the ratio is {whole} over the whole range and {final} over its "
        f"last 20%; both intervals must lie above {1 - margin:.2f}."
    )
    if any(capped):
        reason += f" {count(sum(capped), 'task')} far above the reference went in with a ratio of 1."
    if unlike := [task for task in tasks if task.ruled_out == verdict]:
        return "inconclusive", f"{reason} But on {_names(unlike)}, training and evaluation returns are mixed."

    if verdict == "reproduced":
        if missing := [task for task in evidence if task.blocks_a_pass]:
            return "inconclusive", f"{reason} But on {_names(missing)}, these runs cannot be tested."
        if held_back := [task for task in tasks if reservation(task, margin)]:
            return "inconclusive", f"{reason} But on {_names(held_back)}, the runs are doubtful or cover too little."
        at_worst = [task.at_worst for task in tasks]
        if not (all(at_worst) and rule.passes(pooled(at_worst))):
            lossy = _names([task for task in tasks if task.lost])
            return "inconclusive", f"{reason} But they do not with the lost seeds of {lossy} padded with random play."
    if untested := [task for task in evidence if task.obstacle]:
        reason += f" Not tested: {_names(untested)}."
    return verdict, reason


def _ratio_with_interval(lead: rule.Combination, margin: float) -> str:
    ratio, low, high = (1 - margin + value for value in (lead.value, *lead.bounds(rule.LEVEL)))
    return f"{ratio:.2f} [{low:.2f}, {high:.2f}]"


def _at_most_level(contrasts: Sequence[Contrast]) -> list[Contrast]:
    def level(contrast: Contrast) -> Contrast:
        shrink, ours = 1 / max(contrast.ratio, 1), contrast.ours
        return replace(contrast, ours=replace(ours, value=ours.value * shrink, variance=ours.variance * shrink**2))

    return [level(contrast) for contrast in contrasts]


def _names(tasks: Sequence[Evidence]) -> str:
    return listed(task.runs[0].env for task in tasks)
