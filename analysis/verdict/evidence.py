"""A task's curves, reduced to what the rule needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mbbench.analysis.core.data import Curves, Run
from mbbench.analysis.published.catalogue import named
from mbbench.analysis.stats.gaps import NEGLIGIBLE_GAP, Gap, find_gaps, furthest_step, with_gaps_filled
from mbbench.analysis.verdict.matching import Matching, as_measured, match, mean_curve
from mbbench.analysis.verdict.rule import FEWEST_SEEDS, LEVEL, Combination, Contrast, Verdict
from mbbench.text import count, short

LEFT_RANDOM = 0.05
"""The share of its best gain that a reference must have reached before a comparison means anything."""
_UNTRAINED_STEPS = 10_000


@dataclass(frozen=True)
class Terms:
    """What the user asks of a verdict, besides its margin."""

    up_to: float = np.inf
    min_coverage: float = 0.0
    accept: frozenset[str] = frozenset()
    """The doubts that the user has looked into."""


@dataclass(frozen=True)
class Evidence:
    runs: Sequence[Run]
    reference: Curves
    random: float
    terms: Terms
    matching: Matching
    contrasts: list[Contrast]
    """The two sides over the whole range and over its last part, with lost seeds left out."""
    lost: Mapping[str, Sequence[Gap]]
    """The gaps in the curves of the seeds that have any, by seed."""
    at_worst: list[Contrast]
    """The same two, with the lost seeds' gaps filled pessimistically."""
    obstacle: str | None = None
    """Why nothing can be decided here."""
    blocks_a_pass: bool = False
    """Whether the obstacle lies in our runs. Such a task stands in the way of an overall yes."""

    @property
    def ruled_out(self) -> Verdict | None:
        """Training returns lie below evaluation returns, so a mismatch could by itself produce one of the verdicts."""
        kinds = (self.runs[0].protocol.returns, self.reference.all[0].protocol.returns)
        if kinds == ("train", "eval"):
            return "falls-short"
        return "reproduced" if kinds == ("eval", "train") else None

    @property
    def recorded_reference(self) -> bool:
        """Whether the reference is this project's own runs."""
        example = self.reference.all[0]
        return example.published and named(example.source)[0].source.recorded

    @property
    def last_step(self) -> int | None:
        """The last of our steps that went into the comparison."""
        if not self.matching.match:
            return None
        smoothing = self.reference.all[0].protocol.smoothing
        return round(self.matching.match.steps[-1] + (smoothing.offsets[-1] if smoothing else 0))

    @property
    def coverage(self) -> float:
        """How far along the reference the comparison goes, as a share of its steps."""
        if self.last_step is None:
            return 0.0
        published = mean_curve(self.reference)[0]
        share = float((self.last_step - published[0]) / max(published[-1] - published[0], 1))
        return 1.0 if share >= 1 - NEGLIGIBLE_GAP else share


def gather(runs: Sequence[Run], reference: Curves, random: float, terms: Terms | None = None) -> Evidence:
    terms = terms or Terms()
    runs = as_measured(runs, reference)
    gaps = _gaps(runs, reference, terms.up_to)
    complete = [run for run in runs if not gaps[run.seed]]
    # With too few complete seeds, the steps that most seeds share can still show that they fall short.
    matching = match(complete if len(complete) >= FEWEST_SEEDS else runs, reference, random, terms.up_to)
    contrasts = at_worst = matching.contrasts()
    lost = {seed: found for seed, found in gaps.items() if found}
    if lost:
        pessimistic = [with_gaps_filled(run, gaps[run.seed], random) for run in runs]
        at_worst = match(pessimistic, reference, random, terms.up_to).contrasts()
    return _with_obstacle(Evidence(runs, reference, random, terms, matching, contrasts, lost, at_worst))


def _gaps(runs: Sequence[Run], reference: Curves, up_to: float) -> dict[str, list[Gap]]:
    """Every seed owes a curve from the reference's start to the furthest step that any of them went."""
    published = mean_curve(reference)[0]
    if not len(published):
        return {run.seed: [] for run in runs}
    end = min(furthest_step(runs), published[-1], up_to)
    spacing = np.diff(published[published <= end]).max(initial=0)
    return {run.seed: find_gaps(run, published[0], end, spacing) for run in runs}


def _with_obstacle(evidence: Evidence) -> Evidence:
    matching = evidence.matching
    ours = evidence.runs[0].protocol.obs
    theirs = evidence.reference.all[0].protocol.obs
    few_seeds = _too_few_reference_seeds(evidence)
    blocks_a_pass = True
    if ours and theirs and ours != theirs:
        obstacle = f"The runs learn from {ours} and the reference from {theirs}, which is another problem."
    elif not any(len(run.series) for run in evidence.runs) and not evidence.contrasts:
        obstacle = "No run has a curve yet."
    elif not evidence.contrasts:
        first = short(matching.first_usable_step)
        obstacle = f"The curves share too few steps: runs must go to about step {first} or further."
    elif not _may_decide(evidence.reference):
        obstacle = "The reference's settings are not known, so it is only shown, and never decides a verdict."
        blocks_a_pass = False
    elif not has_left_random(evidence):
        # Two seeds can seldom show a significant gain, however large it is.
        obstacle = few_seeds or "The reference has not clearly left random play in these steps."
        blocks_a_pass = evidence.coverage < 1  # or cutting a hard task short would take it out of the overall verdict
    elif few_seeds:
        obstacle = few_seeds
        blocks_a_pass = False
    elif len(matching.ours) < FEWEST_SEEDS:
        obstacle = f"{count(len(matching.ours), 'seed')} could be used, and fewer than {FEWEST_SEEDS} never decide."
    else:
        return evidence
    return replace(evidence, obstacle=obstacle, blocks_a_pass=blocks_a_pass)


def _too_few_reference_seeds(evidence: Evidence) -> str | None:
    seeds = len(evidence.matching.reference)
    if evidence.reference.runs and seeds < FEWEST_SEEDS:
        return f"The reference has {count(seeds, 'seed')} here, and fewer than {FEWEST_SEEDS} never decide."
    return None


def _may_decide(reference: Curves) -> bool:
    example = reference.all[0]
    return not example.published or named(example.source)[0].source.decides


def has_left_random(evidence: Evidence) -> bool:
    """Returns whether the reference has clearly left random play within the shared steps."""
    if not evidence.contrasts:
        return False
    steps, returns = mean_curve(evidence.reference)
    gain = returns - evidence.random
    # An untrained policy can beat random play by standing still, as on Ant. The start of the curve shows by how much.
    untrained = max(gain[0], 0) if steps[0] <= _UNTRAINED_STEPS and gain[0] < gain.max() / 2 else 0
    whole, final = (contrast.reference for contrast in evidence.contrasts)
    far_enough = final.value > untrained + LEFT_RANDOM * (gain.max() - untrained) > 0
    significant = any(Combination([(1, mean)]).bounds(LEVEL)[0] > 0 for mean in (whole, final))
    return bool(whole.value > 0 and far_enough and significant)
