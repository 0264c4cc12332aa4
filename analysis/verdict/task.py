"""The verdict on one task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from mbbench.analysis.data import Curves, Run, head_count
from mbbench.analysis.protocol import RETURN_WORDS
from mbbench.analysis.steps import final_start, reach, reaching, values_at
from mbbench.analysis.text import count, short
from mbbench.analysis.verdict import rule
from mbbench.analysis.verdict.differences import differences
from mbbench.analysis.verdict.matching import Match, Matching, as_measured, match
from mbbench.analysis.verdict.results import Statistic, TaskVerdict
from mbbench.analysis.verdict.rule import FEWEST_SEEDS, LEVEL, Combination, Contrast, Verdict

_LEFT_RANDOM = 0.05
"""The share of its best gain that a reference must have reached before a comparison means anything."""
_UNTRAINED_STEPS = 10_000
_FAR_ABOVE = 1.3
_STRETCHES = 10


@dataclass(frozen=True)
class Evidence:
    """A task's curves, reduced to what the rule needs."""

    runs: Sequence[Run]
    reference: Curves
    random: float
    matching: Matching
    contrasts: list[list[Contrast]]
    """Over the whole range and over its last part, under each alignment."""
    obstacle: str | None
    """Why nothing can be decided here."""
    our_fault: bool = False
    """Whether the obstacle lies in our runs. Such a task stands in the way of an overall yes."""

    @property
    def ruled_out(self) -> Verdict | None:
        """Training returns lie below evaluation returns, so a mismatch could by itself produce one of the verdicts."""
        kinds = (self.runs[0].protocol.returns, self.reference.all[0].protocol.returns)
        return "falls-short" if kinds == ("train", "eval") else "reproduced" if kinds == ("eval", "train") else None


def gather(runs: Sequence[Run], reference: Curves, random: float) -> Evidence:
    runs = as_measured(runs, reference)
    matching = match(runs, reference, random)
    contrasts = [[one.contrast(*span) for span in _spans(one)] for one in matching.matches]
    evidence = Evidence(runs, reference, random, matching, contrasts, None)
    ours, theirs = runs[0].protocol.obs, reference.all[0].protocol.obs
    if ours and theirs and ours != theirs:
        obstacle = f"The runs learn from {ours} and the reference from {theirs}, which is another problem."
        return replace(evidence, obstacle=obstacle)
    if not contrasts:
        first = short(matching.first_usable_step)
        obstacle = f"The curves share too few steps: runs must go to about step {first} or further."
        if not any(len(run.series) for run in runs):
            obstacle = "No run has a curve yet."
        return replace(evidence, obstacle=obstacle, our_fault=True)
    if not _has_left_random(evidence):
        return replace(evidence, obstacle="The reference has not clearly left random play in these steps.")
    if not reference.summaries and len(matching.reference) < FEWEST_SEEDS:
        seeds = count(len(matching.reference), "seed")
        return replace(
            evidence, obstacle=f"The reference has {seeds} here, and fewer than {FEWEST_SEEDS} never decide."
        )
    if len(matching.ours) < FEWEST_SEEDS:
        obstacle = f"{count(len(matching.ours), 'seed')} could be used, and fewer than {FEWEST_SEEDS} never decide."
        return replace(evidence, obstacle=obstacle, our_fault=True)
    return evidence


def _spans(one: Match) -> list[tuple[float, float]]:
    start, end = one.steps[0], one.steps[-1]
    return [(start, end), (final_start(start, end), end)]


def _has_left_random(evidence: Evidence) -> bool:
    steps, gain = _mean_curve(evidence.reference)
    gain = gain - evidence.random
    # An untrained policy can beat random play by standing still, as on Ant. The start of the curve shows by how much.
    untrained = max(gain[0], 0) if steps[0] <= _UNTRAINED_STEPS and gain[0] < gain.max() / 2 else 0
    return all(
        whole.reference.value > 0
        and final.reference.value > untrained + _LEFT_RANDOM * (gain.max() - untrained) > 0
        and any(Combination([(1, contrast.reference)]).bounds(LEVEL)[0] > 0 for contrast in (whole, final))
        for whole, final in evidence.contrasts
    )


def _mean_curve(reference: Curves) -> tuple[np.ndarray, np.ndarray]:
    """Over all the published steps, not only the shared ones."""
    if not reference.runs:
        return reference.summaries[0].series.steps, reference.summaries[0].series.values
    logged = [run for run in reference.runs if len(run.series)]
    steps = max((run.series.steps for run in reaching(logged, reach(logged))), key=len)
    steps = steps[steps <= (logged[0].protocol.budget or np.inf)]
    return steps, np.nanmean(values_at(logged, steps), axis=0)


def verdict_of(evidence: Evidence, margin: float, tasks: int) -> Verdict:
    """`tasks` is the number of tasks that are tested together."""
    if evidence.obstacle:
        return "inconclusive"
    verdict = rule.decide([[contrast.lead(margin) for contrast in pair] for pair in evidence.contrasts], tasks)
    return "inconclusive" if verdict == evidence.ruled_out else verdict


def far_above(evidence: Evidence, margin: float) -> bool:
    if not evidence.contrasts or not _has_left_random(evidence):
        return False

    def far(contrast: Contrast) -> bool:
        if contrast.ours.count < FEWEST_SEEDS:
            return contrast.ratio > 2
        return contrast.ratio > _FAR_ABOVE and contrast.lead(-margin).bounds(LEVEL)[0] > 0

    return all(any(map(far, pair)) for pair in evidence.contrasts)


def judge(evidence: Evidence, margin: float, tasks: int) -> TaskVerdict:
    runs, matching, reference = evidence.runs, evidence.matching, evidence.reference
    verdict = verdict_of(evidence, margin, tasks)
    meaningful = bool(evidence.contrasts) and _has_left_random(evidence)
    reason, needed = _reason(evidence, verdict, margin, tasks)
    used = {run.seed for run in matching.ours}
    fates = head_count(runs, matching.ours)
    return TaskVerdict(
        algo=runs[0].algo,
        env=runs[0].env,
        verdict=verdict,
        reason=reason,
        reference=reference.all[0].algo,
        random_return=evidence.random,
        seeds=len(used),
        seed_states={run.seed: run.status + ("" if run.seed in used else ", left out") for run in runs},
        reference_seeds=len(matching.reference) if reference.runs else reference.summaries[0].count,
        fixed_target=not reference.runs,
        coverage=_coverage(evidence),
        statistics=tuple(_statistics(evidence, margin, tasks, meaningful)),
        below_margin=_below_margin(matching.matches[0], margin) if meaningful else None,
        seeds_needed=needed,
        far_above=far_above(evidence, margin),
        notes=(
            *([f"Of {count(len(runs), 'seed')}: {fates}."] if fates else []),
            *differences(runs, reference, matching),
        ),
    )


def _reason(evidence: Evidence, verdict: Verdict, margin: float, tasks: int) -> tuple[str, int | None]:
    """Why, and how many seeds would decide an open case."""
    share = f"{1 - margin:.0%} of the reference's gain over random play"
    if verdict != "inconclusive":
        return f"The runs reach {'more' if verdict == 'reproduced' else 'less'} than {share}.", None
    if evidence.obstacle:
        # From one or two seeds the spread is not known well enough to say more than the minimum.
        return evidence.obstacle, FEWEST_SEEDS if evidence.our_fault and evidence.contrasts else None
    leads = [[contrast.lead(margin) for contrast in pair] for pair in evidence.contrasts]
    needed = rule.seeds_needed(evidence.contrasts, margin, tasks)
    if evidence.ruled_out in (rule.decide(leads, tasks), *(needed or ())):
        ours, theirs = (RETURN_WORDS[curve.protocol.returns] for curve in (evidence.runs[0], evidence.reference.all[0]))
        side = "below" if evidence.ruled_out == "falls-short" else "above"
        return f"The runs lie {side} {share}, but that may be because they are {ours}. Log {theirs}.", None
    if needed:
        outcome = "reproduced" if needed[1] == "reproduced" else "falling short"
        return f"If means and spreads stay as they are, about {needed[0]} seeds would decide it, as {outcome}.", needed[
            0
        ]
    if len({all(lead.value > 0 for lead in pair) for pair in leads}) > 1:
        cause = "the answer depends on how the reference's smoothing was aligned"
    elif any(contrast.reference.variance for contrast in evidence.contrasts[0]):
        cause = "the reference's own uncertainty exceeds the distance to the target"
    else:
        cause = "they lie right at the target"
    return f"If the means stay as they are, no number of seeds would decide it: {cause}.", None


def _coverage(evidence: Evidence) -> float:
    if not evidence.matching.matches:
        return 0.0
    shared, published = evidence.matching.matches[0].steps, _mean_curve(evidence.reference)[0]
    return min(1.0, float((shared[-1] - shared[0]) / max(published[-1] - published[0], 1)))


def _statistics(evidence: Evidence, margin: float, tasks: int, meaningful: bool) -> list[Statistic]:
    found, random, tested = [], evidence.random, evidence.obstacle is None
    for one, pair in zip(evidence.matching.matches, evidence.contrasts, strict=True):
        for name, (start, end), contrast in zip(("whole", "final"), _spans(one), pair, strict=True):
            lead = contrast.lead(margin)
            statistic = Statistic(
                name=name,
                alignment=one.alignment,
                start=round(start),
                end=round(end),
                ours=contrast.ours.value + random,
                reference=contrast.reference.value + random,
                target=(1 - margin) * contrast.reference.value + random,
                ratio=contrast.ratio if meaningful else None,
                ratio_interval=contrast.ratio_interval(margin) if tested else None,
                lower_bound=lead.bounds(LEVEL)[0] if tested else None,
                upper_bound=lead.bounds(rule.strict_level(tasks))[1] if tested else None,
            )
            found.append(statistic)
    return found


def _below_margin(one: Match, margin: float) -> tuple[int, int] | None:
    edges = np.linspace(one.steps[0], one.steps[-1], max(1, min(_STRETCHES, len(one.steps) - 1)) + 1)
    stretches = [(start, end, one.contrast(start, end)) for start, end in pairwise(edges)]
    # While the reference is still near random play, 85% of next to nothing is no target.
    floor = _LEFT_RANDOM * max(contrast.reference.value for *_, contrast in stretches)
    runs = groupby(stretches, lambda s: s[2].reference.value > floor and s[2].lead(margin).value < 0)
    longest = max((list(run) for below, run in runs if below), key=len, default=None)
    return (round(longest[0][0]), round(longest[-1][1])) if longest else None
