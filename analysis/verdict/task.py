"""The verdict on one task."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from mbbench.analysis.core.data import Run, grouped, seed_fates
from mbbench.analysis.verdict import rule
from mbbench.analysis.verdict.differences import differences
from mbbench.analysis.verdict.doubts import doubts, far_above, open_doubts
from mbbench.analysis.verdict.evidence import LEFT_RANDOM, Evidence, gather, has_left_random
from mbbench.analysis.verdict.matching import Match
from mbbench.analysis.verdict.results import Statistic, TaskVerdict
from mbbench.analysis.verdict.rule import FEWEST_SEEDS, LEVEL, Verdict
from mbbench.text import count, listed, percent

__all__ = ["Evidence", "far_above", "gather", "judge", "notes_on_seeds", "reservation", "verdict_of"]

_STRETCHES = 10


def verdict_of(evidence: Evidence, margin: float, tasks: int) -> Verdict:
    """`tasks` is the number of tasks that are tested together."""
    if evidence.obstacle:
        return "inconclusive"
    verdict = rule.decide(rule.leads_of(evidence.contrasts, margin), tasks)
    if verdict == evidence.ruled_out:
        return "inconclusive"
    if verdict == "reproduced" and (reservation(evidence, margin) or not _passes_at_worst(evidence, margin)):
        return "inconclusive"
    return verdict


def _passes_at_worst(evidence: Evidence, margin: float) -> bool:
    return bool(rule.passes(rule.leads_of(evidence.at_worst, margin)))


def reservation(evidence: Evidence, margin: float) -> str | None:
    """Says what keeps the runs from passing, however good their returns."""
    names = open_doubts(evidence, margin)
    if names:
        flags = " ".join(f"--accept {name}" for name in names)
        return f"Doubtful runs do not pass: see the warning. If they are right as they are, add {flags}."
    if evidence.coverage < evidence.terms.min_coverage:
        return (
            f"The runs cover {percent(evidence.coverage)} of the reference, and --min-coverage asks for "
            f"{percent(evidence.terms.min_coverage)}. Run them for longer."
        )
    return None


def judge(evidence: Evidence, margin: float, tasks: int) -> TaskVerdict:
    """Returns the verdict on one task, with all the figures behind it."""
    runs = evidence.runs
    matching = evidence.matching
    reference = evidence.reference
    verdict = verdict_of(evidence, margin, tasks)
    reason, needed = _reason(evidence, verdict, margin, tasks)
    used = {run.seed for run in matching.ours}
    notes = notes_on_seeds(runs, matching.ours) + list(differences(runs, reference, matching))
    found_doubts = doubts(evidence, margin)
    meaningful = has_left_random(evidence)
    return TaskVerdict(
        algo=runs[0].algo,
        env=runs[0].env,
        verdict=verdict,
        reason=reason,
        reference=reference.all[0].algo,
        recorded_reference=evidence.recorded_reference,
        quantity=runs[0].protocol.quantity,
        random_return=evidence.random,
        seeds=len(used),
        seed_states={run.seed: run.status + ("" if run.seed in used else ", left out") for run in runs},
        lost={seed: ", ".join(map(str, gaps[:3])) for seed, gaps in evidence.lost.items()},
        reference_seeds=len(matching.reference) if reference.runs else reference.summaries[0].count,
        fixed_target=not reference.runs,
        coverage=evidence.coverage,
        last_step=evidence.last_step,
        statistics=tuple(_statistics(evidence, margin, tasks, meaningful)),
        below_margin=_below_margin(matching.match, margin) if matching.match and meaningful else None,
        seeds_needed=needed,
        far_above="far-above" in found_doubts,
        doubts=found_doubts,
        accepted=tuple(name for name in found_doubts if name in evidence.terms.accept),
        notes=tuple(notes),
    )


def notes_on_seeds(runs: Sequence[Run], used: Sequence[Run]) -> list[str]:
    fates = seed_fates(runs, used)
    return [f"Of {count(len(runs), 'seed')}: {fates}."] if fates else []


def _reason(evidence: Evidence, verdict: Verdict, margin: float, tasks: int) -> tuple[str, int | None]:
    """Returns the reason for a verdict, and how many seeds would decide an open case."""
    share = f"{1 - margin:.0%} of the reference's gain over random play"
    if verdict == "reproduced":
        even = ", even with the lost seeds padded with random play" if evidence.lost else ""
        return f"The runs reach more than {share}{even}.", None
    if verdict == "falls-short":
        return f"The runs reach less than {share}.", None
    if evidence.obstacle:
        # From one or two seeds the spread is not known well enough to say more than the minimum.
        too_few = bool(evidence.contrasts) and len(evidence.matching.ours) < FEWEST_SEEDS
        return f"{evidence.obstacle} {_what_to_finish(evidence)}".strip(), FEWEST_SEEDS if too_few else None

    plain = rule.decide(rule.leads_of(evidence.contrasts, margin), tasks)
    needed = rule.seeds_needed(evidence.contrasts, margin, tasks)
    if evidence.ruled_out in (plain, *(needed or ())):
        ours, theirs = (curve.protocol.words for curve in (evidence.runs[0], evidence.reference.all[0]))
        side = "below" if evidence.ruled_out == "falls-short" else "above"
        return f"The runs lie {side} {share}, but that may be because they are {ours}. Log {theirs}.", None
    if evidence.lost and not _passes_at_worst(evidence, margin):
        return f"With the lost seeds padded with random play, the runs do not pass. {_what_to_finish(evidence)}", None
    held_back = reservation(evidence, margin)
    if held_back and (plain == "reproduced" or open_doubts(evidence, margin)):
        return held_back, None
    if needed:
        seeds, verdict_then = needed
        outcome = "reproduced" if verdict_then == "reproduced" else "falling short"
        return f"If means and spreads stay as they are, about {seeds} seeds would decide it, as {outcome}.", seeds
    if any(contrast.reference.variance for contrast in evidence.contrasts):
        cause = "the reference's own uncertainty exceeds the distance to the target"
    else:
        cause = "they lie right at the target"
    return f"If the means stay as they are, no number of seeds would decide it: {cause}.", None


def _what_to_finish(evidence: Evidence) -> str:
    if not evidence.lost:
        return ""
    advice = {
        "start": "Give the log of {} from its start",
        "middle": "Give a point for every tenth of the steps for {}",
        "end": "Finish {}",
        "all": "Finish {}",
    }
    sentences = []
    for pattern, seeds in grouped(evidence.lost, lambda seed: advice[evidence.lost[seed][0].kind]).items():
        noun = "seeds" if len(seeds) > 1 else "seed"
        sentences.append(pattern.format(f"{noun} {listed(seeds)}") + ".")
    ends = [gaps[0].first for gaps in evidence.lost.values() if gaps[0].kind == "end"]
    if len(ends) == len(evidence.lost) and min(ends) >= evidence.matching.first_usable_step:
        sentences.append(f"For a verdict on the steps that all seeds have, add --up-to {min(ends)}.")
    return " ".join(sentences)


def _statistics(evidence: Evidence, margin: float, tasks: int, meaningful: bool) -> list[Statistic]:
    if not evidence.matching.match:
        return []
    found = []
    random = evidence.random
    tested = evidence.obstacle is None
    smoothing = evidence.reference.all[0].protocol.smoothing
    has_worst_case = meaningful and bool(evidence.lost) and bool(evidence.at_worst)
    for index, name in enumerate(("whole", "final")):
        start, end = evidence.matching.match.spans[index]
        contrast = evidence.contrasts[index]
        lead = contrast.lead(margin)
        statistic = Statistic(
            name=name,
            alignment=smoothing.alignment if smoothing else None,
            start=round(start),
            end=round(end),
            ours=float(contrast.ours.value + random),
            reference=float(contrast.reference.value + random),
            target=float((1 - margin) * contrast.reference.value + random),
            ratio=float(contrast.ratio) if meaningful else None,
            ratio_interval=contrast.ratio_interval(margin) if tested else None,
            lower_bound=float(lead.bounds(LEVEL)[0]) if tested else None,
            upper_bound=float(lead.cautious_upper_bound(rule.strict_level(tasks))) if tested else None,
            ratio_at_worst=float(evidence.at_worst[index].ratio) if has_worst_case else None,
        )
        found.append(statistic)
    return found


def _below_margin(match: Match, margin: float) -> tuple[int, int] | None:
    """Returns the longest stretch of steps over which our mean is below the target."""
    stretches = max(1, min(_STRETCHES, len(match.steps) - 1))
    edges = np.linspace(match.steps[0], match.steps[-1], stretches + 1)
    contrasts = [match.contrast(start, end) for start, end in pairwise(edges)]
    # While the reference is still near random play, 85% of next to nothing is no target.
    floor = LEFT_RANDOM * max(contrast.reference.value for contrast in contrasts)
    is_below = [contrast.reference.value > floor and contrast.lead(margin).value < 0 for contrast in contrasts]
    streaks = [list(indices) for below, indices in groupby(range(stretches), is_below.__getitem__) if below]
    if not streaks:
        return None
    longest = max(streaks, key=len)
    return round(edges[longest[0]]), round(edges[longest[-1] + 1])
