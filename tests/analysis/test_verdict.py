import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mbbench
from mbbench import InputError
from mbbench.analysis.core.data import Curves, Run, Series, Summary
from mbbench.analysis.loading.load import Reading, load
from mbbench.analysis.published import catalogue
from mbbench.analysis.published.library import Library
from mbbench.analysis.verdict import rule
from mbbench.analysis.verdict.task import gather, judge

TIGHT = np.array([980, 990, 1000, 1010, 1020])
LOOSE = np.array([700, 850, 1000, 1150, 1300])
MBPO_PROTOCOL = catalogue.named("mbpo")[0].source.protocol


@pytest.fixture
def check(learner):
    def check(ours, theirs=TIGHT, **options):
        sides = (side if isinstance(side, pd.DataFrame) else learner(side) for side in (ours, theirs))
        (task,) = mbbench.validate(next(sides), against=next(sides), random_return=0, **options).tasks
        return task

    return check


def test_bounds_are_welchs():
    ours, theirs = np.array([9.0, 11, 14, 10]), np.array([8.0, 15, 12, 13, 7, 11])
    contrast = rule.Contrast(rule.Mean.of(ours), rule.Mean.of(theirs))
    expected = stats.ttest_ind(ours, 0.85 * theirs, equal_var=False).confidence_interval(0.9)
    assert contrast.lead(0.15).bounds(0.05) == pytest.approx(tuple(expected))
    assert (contrast.ratio_interval(0.15)[0] > 0.85) == (expected.low > 0)


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [(TIGHT, "reproduced"), (0.9 * TIGHT, "reproduced"), (0.8 * TIGHT, "falls-short"), (LOOSE, "inconclusive")],
)
def test_three_verdicts(check, ours, verdict):
    task = check(ours)
    assert task.verdict == verdict
    assert [statistic.ratio for statistic in task.statistics] == pytest.approx([ours.mean() / 1000] * 2)


def test_the_margin_is_a_share_of_the_gain_over_random_play(learner):
    sides = {"data": learner(0.8 * TIGHT, floor=-5000), "against": learner(TIGHT, floor=-5000), "random_return": -5000}
    assert mbbench.validate(**sides).verdict == "falls-short"
    assert mbbench.validate(**sides, margin=0.25).verdict == "reproduced"


def test_a_port_that_gets_there_late_or_collapses_falls_short(check, learner):
    port = learner(TIGHT)
    for steps, stretch in (((0, 39_500), (0, 40_000)), ((89_500, 100_000), (90_000, 100_000))):
        task = check(port.assign(**{"return": port["return"].mask(port["env_step"].between(*steps), 0)}))
        assert (task.verdict, task.below_margin) == ("falls-short", stretch)


def test_every_seed_at_the_ceiling(check, learner):
    flat = learner([0] * 5, floor=1000)
    assert check(flat, flat).verdict == "reproduced"
    assert check(flat, flat, margin=0).verdict == "inconclusive"
    assert check(learner([0] * 5, floor=800), flat).verdict == "falls-short"


@pytest.mark.parametrize(("ours", "theirs"), [(TIGHT[:2], TIGHT), (TIGHT[:1] / 10, TIGHT), (TIGHT, TIGHT[:2])])
def test_fewer_than_three_seeds_never_decide(check, ours, theirs):
    task = check(ours, theirs)
    assert task.verdict == "inconclusive"
    assert "fewer than 3" in task.reason


def test_a_reference_of_two_distant_seeds_is_not_said_to_be_at_random_play(check):
    task = check(TIGHT, np.array([500, 1500]))
    assert task.verdict == "inconclusive"
    assert task.reason == "The reference has 2 seeds here, and fewer than 3 never decide."


def test_as_many_seeds_as_it_asks_for_do_decide(check):
    def with_seeds(count):
        spread = np.linspace(-1, 1, count)
        return check(1000 + spread * LOOSE.std(ddof=1) / spread.std(ddof=1))

    needed = check(LOOSE).seeds_needed
    assert (with_seeds(needed - 1).verdict, with_seeds(needed).verdict) == ("inconclusive", "reproduced")


def test_no_number_of_seeds_makes_up_for_an_uncertain_reference(check):
    task = check(TIGHT, LOOSE)
    assert task.seeds_needed is None
    assert "no number of seeds" in task.reason


def test_only_shared_steps_count(check, learner):
    task = check(learner(TIGHT, steps=range(10_000, 50_001, 1000)))
    assert (task.statistics[0].start, task.statistics[0].end, task.statistics[1].start) == (10_000, 50_000, 42_000)
    assert (task.coverage, task.statistics[0].ratio) == pytest.approx((0.5, 1))
    assert "too few steps" in check(learner(TIGHT, steps=[200_000, 300_000])).reason


def test_a_sparse_reference_does_not_flatter_a_dense_run(check, learner):
    sparse = learner(TIGHT, steps=[0, 50_000, 100_000])
    assert check(TIGHT, sparse).statistics[0].ratio == check(sparse, TIGHT).statistics[0].ratio == pytest.approx(1)


@pytest.mark.parametrize("untrained", [0, 200])
def test_a_reference_that_has_not_begun_to_learn_decides_nothing(check, learner, untrained):
    late = learner(TIGHT)
    late["return"] = late["return"].where(late["env_step"] > 50_000, untrained + 1)
    task = check(late[late["env_step"] <= 40_000], late)
    assert (task.verdict, task.statistics[0].ratio) == ("inconclusive", None)
    assert "random play" in task.reason


def test_a_port_far_above_is_flagged(check):
    assert (check(2 * TIGHT).far_above, check(1.1 * TIGHT).far_above) == (True, False)


def test_a_diverged_seed_scores_as_random_and_a_failed_one_is_shown(write_run, learner, tmp_path):
    for seed in range(3):
        write_run([1000] * 11, every=10_000, seed=seed)
    write_run([1000] * 3, every=10_000, seed=3, steps=100_000, state="diverged", stopped_at=20_001)
    write_run([1000] * 3, every=10_000, seed=4, steps=100_000, state="failed")
    (task,) = mbbench.validate(tmp_path, against=learner([0] * 3, floor=1000, env="Hopper"), random_return=20).tasks
    assert task.statistics[1].ours == pytest.approx((3 * 1000 + 20) / 4)
    assert (task.seeds, task.seed_states["3"], task.seed_states["4"]) == (4, "diverged", "failed, left out")
    assert "Of 5 seeds: 1 diverged, 1 failed and left out." in task.notes


def test_seeds_that_all_diverge_at_once_fall_short(write_run, learner, tmp_path):
    for seed in range(3):
        write_run([], seed=seed, steps=100_000, state="diverged", stopped_at=10)
    assert mbbench.validate(tmp_path, against=learner(TIGHT, env="Hopper")).verdict == "falls-short"


def test_training_returns_meet_training_returns(write_run, learner, tmp_path):
    for seed in range(3):
        write_run([1000] * 101, training=[500] * 101, seed=seed)
    theirs = learner([0] * 3, floor=1000, env="Hopper")
    training = theirs.rename(columns={"return": "train_return"})
    assert mbbench.validate(tmp_path, against=theirs).verdict == "reproduced"
    assert mbbench.validate(tmp_path, against=training).verdict == "falls-short"


def test_unlike_returns_cannot_produce_the_verdict_that_they_favour(check, learner):
    def as_kind(kind, ceilings):
        return learner(ceilings).rename(columns={"return": f"{kind}_return"})

    assert check(as_kind("train", TIGHT / 2), as_kind("eval", TIGHT)).verdict == "inconclusive"
    assert check(as_kind("train", TIGHT), as_kind("eval", TIGHT)).verdict == "reproduced"
    assert check(as_kind("eval", TIGHT), as_kind("train", TIGHT)).verdict == "inconclusive"


def against_smoothed_ramp(slope, last_step, first_points=0.0):
    """A reference that rises by 1 per step, released as MBPO's was, against three seeds that rise by `slope`."""
    steps, ours = np.arange(6000, 60_001, 1000), np.arange(0, last_step + 1, 1000)
    mean = steps + np.where(np.arange(len(steps)) < 5, first_points, 0)
    names = {"env": "Hopper", "source": ""}
    summary = Summary(algo="paper", series=Series(steps, mean), deviation=10.0 * mean, count=5, **names)
    runs = [Run(algo="port", seed=str(seed), series=Series(ours, slope * ours + seed), **names) for seed in (-1, 0, 1)]
    return judge(gather(runs, Curves(summaries=[replace(summary, protocol=MBPO_PROTOCOL)]), 0), 0.15, 1)


def test_the_window_is_centred_and_never_reaches_past_the_data():
    whole = against_smoothed_ramp(1, 40_000).statistics[0]
    assert (whole.alignment, whole.start, whole.end) == ("centred", 11_000, 35_000)
    assert whole.ours == pytest.approx(whole.reference)
    assert "about step 16k" in against_smoothed_ramp(1, 15_000).reason


def test_a_mean_is_a_fixed_target_from_its_first_whole_window_on():
    tasks = [against_smoothed_ramp(slope, 60_000) for slope in (0.9, 0.8)]
    assert [task.verdict for task in tasks] == ["reproduced", "falls-short"]
    assert tasks[0].fixed_target
    assert against_smoothed_ramp(0.9, 60_000, first_points=-5000).statistics == tasks[0].statistics


@pytest.mark.parametrize("task", catalogue.named("mbpo")[0].tasks)
def test_mbpos_data_show_a_centred_window_with_zeros_before_the_start(reference, task):
    """Then each of the first five rises is one new evaluation over 11, and those five lie around the ninth point."""
    (published,) = Library().curves(catalogue.named("mbpo")[0], task).summaries
    curve = published.series.values
    assert 11 * np.diff(curve[:6]).mean() == pytest.approx(curve[8], rel=0.03)


@pytest.mark.parametrize(
    ("algo", "task", "physics", "named"),
    [
        ("mbpo", "Hopper", "installed", True),
        ("mbpo", "Hopper", "mujoco210", False),
        ("sac", "Hopper", "mujoco210", True),
        ("sac", "walker_walk", "installed", False),
    ],
)
def test_a_mismatch_of_physics_is_named(reference, write_run, algo, task, physics, named):
    env = {"time_limit": 1000, "action_repeat": 1, "kwargs": {}, "physics": physics}
    (found,) = mbbench.validate(write_run(range(200), algo=algo, task=task, env=env)).tasks
    assert any(note.startswith(f"Physics: {physics} in the runs") for note in found.notes) == named
    assert found.random_return == catalogue.random_return(task, physics)


@pytest.mark.parametrize(
    ("version", "obs", "source", "mismatch"),
    [
        (2024, "pixels", "2024-pixels", False),
        (2023, "pixels", "2023-pixels", False),
        (2023, "state", "2023-state", False),
        (2024, "state", "2023-state", True),
    ],
)
def test_dreamerv3_meets_the_curves_of_its_own_version(reference, write_run, version, obs, source, mismatch):
    record = {"algo": "dreamerv3", "task": "walker_walk", "obs": obs, "config": {"version": version}}
    run = write_run(range(200), preset="paper" if version == 2024 else "paper-2023", **record)
    (found,) = mbbench.validate(run).tasks
    assert found.reference == f"dreamerv3:{source}"
    assert any(note.startswith("Version: 2024 in the runs, 2023 in the ref") for note in found.notes) == mismatch
    assert not any("depart" in note for note in found.notes)


def suite(learner, *ceilings):
    tasks = ("hopper_hop", "humanoid_run", "finger_spin", "pendulum_swingup", "cartpole_swingup_sparse")
    return pd.concat(learner(seeds, env=task) for seeds, task in zip(ceilings, tasks, strict=False))


def test_pooling_decides_what_no_single_task_can(learner):
    validation = mbbench.validate(suite(learner, *[LOOSE] * 5), against=suite(learner, *[TIGHT] * 5))
    assert {task.verdict for task in validation.tasks} == {"inconclusive"}
    assert validation.verdict == "reproduced"


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        ([1.2 * TIGHT, 1.2 * TIGHT, 0.7 * TIGHT], "falls-short"),
        ([TIGHT, TIGHT, TIGHT[:2]], "inconclusive"),
        ([9 * TIGHT, 0.7 * LOOSE, 0.7 * LOOSE], "inconclusive"),
    ],
    ids=["one task vetoes", "too few seeds on one", "a likely mismatch carries no others"],
)
def test_good_tasks_do_not_cover_for_the_rest(learner, ours, verdict):
    assert mbbench.validate(suite(learner, *ours), against=suite(learner, *[TIGHT] * 3)).verdict == verdict


def test_falling_short_takes_more_evidence_among_more_tasks(learner):
    weak, theirs = 0.65 * LOOSE, suite(learner, *[TIGHT] * 5)
    assert mbbench.validate(suite(learner, weak), against=theirs).verdict == "falls-short"
    assert mbbench.validate(suite(learner, weak, *[TIGHT] * 4), against=theirs).verdict != "falls-short"


@pytest.mark.parametrize(("ceilings", "status"), [(TIGHT, 0), (LOOSE, 3), (TIGHT / 2, 4)])
def test_exit_status_and_json(learner, tmp_path, command, ceilings, status):
    learner(ceilings).to_csv(tmp_path / "ours.csv")
    learner(TIGHT).to_csv(tmp_path / "theirs.csv")
    found, printed, _ = command("validate", tmp_path / "ours.csv", "--against", tmp_path / "theirs.csv", "--json")
    document = json.loads(printed)
    assert (found, document["verdict"]) == (status, {0: "reproduced", 3: "inconclusive", 4: "falls-short"}[status])
    assert (document["format"], document["rule_version"], len(document["tasks"])) == (1, 2, 1)
    assert [len(checksum) for checksum in document["sources"]["port (reference)"].values()] == [64]


def test_reading_options_describe_one_side_only(write_run, learner, tmp_path):
    halved = learner(TIGHT, env="Hopper").assign(env_step=lambda points: points["env_step"] // 2)
    halved = halved.rename(columns={"env_step": "decisions", "return": "performance"})
    for seed, points in learner(TIGHT).groupby("seed"):
        write_run(points["return"].tolist(), seed=int(seed))
    for data, against in ((halved, learner(TIGHT, env="Hopper")), (tmp_path, halved)):
        (task,) = mbbench.validate(data, against=against, x="decisions", y="performance", step_scale=2).tasks
        assert (task.coverage, task.statistics[0].ratio) == pytest.approx((1, 1))


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ({"algo": "mbpo", "env": "Humanoid-v4"}, {}, "HumanoidTruncatedObs is for another task"),
        ({"algo": "mbpo", "env": "Reacher"}, {}, "No published curve of mbpo on Reacher"),
        ({"algo": "mbpo", "env": "Hopper"}, {}, "mbbench fetch --to DIR"),
        ({"env": "Hopper"}, {}, "--published or --against"),
        ({}, {"published": "mpbo"}, "Did you mean 'mbpo'"),
        ({}, {"published": "sac:tianshu"}, "Did you mean 'sac:tianshou'"),
        ({}, {"margin": 15}, "--margin"),
        ({"env": "Mine-v0"}, {"against": True}, "--random-return"),
    ],
)
def test_what_stands_in_the_way_of_a_verdict(learner, names, options, message):
    points = learner(TIGHT, **names)
    with pytest.raises(InputError, match=message):
        mbbench.validate(points, **(options | {"against": points} if "against" in options else options))


@pytest.mark.parametrize(
    ("obs", "verdict"), [("pixels", "reproduced"), (None, "reproduced"), ("state", "inconclusive")]
)
def test_runs_from_state_do_not_reproduce_a_curve_from_pixels(learner, obs, verdict):
    def seeing(kind):
        return [replace(run, protocol=replace(run.protocol, obs=kind)) for run in load(learner(TIGHT), Reading()).runs]

    assert judge(gather(seeing(obs), Curves(seeing("pixels")), 0), 0.15, 1).verdict == verdict


def test_differences_from_the_reference_are_named(reference, write_run, tmp_path):
    for seed in range(3):
        curve = list(range(0, 1000, 10))
        write_run(curve, training=curve, seed=seed, algo="dreamerv2", task="walker_walk", departures={"horizon": 5})
        write_run(curve, seed=seed, task="Hopper", preset="quick")
    said = " ".join(str(mbbench.validate(tmp_path)).split())
    for part in ("Observation: state", "Action repeat: 1", "horizon=5", "Training returns were compared"):
        assert part in said
    for part in ("-v5 with the -v2 rewards", "Hopper-v2", "preset=quick", "fixed target", "first 5 points"):
        assert part in said


@pytest.mark.parametrize("task", ["Hopper", "HalfCheetah"])
@pytest.mark.parametrize(("share", "verdict"), [(1, "reproduced"), (0.6, "falls-short")])
def test_runs_that_follow_mbpos_own_curve(reference, write_run, tmp_path, task, share, verdict):
    (published,) = Library().curves(catalogue.named("mbpo")[0], task).summaries
    steps = np.arange(0, published.series.steps[-1], 1000)
    for seed in range(5):
        mean = np.interp(steps, published.series.steps, published.series.values)
        noise = np.random.default_rng(seed).normal(1, 0.05, len(steps))
        write_run(share * mean * noise, task=task, seed=seed)
    (found,) = mbbench.validate(tmp_path).tasks
    assert (found.verdict, found.statistics[0].start) == (verdict, published.series.steps[5])
    assert found.statistics[0].ratio == pytest.approx(share, abs=0.02)


CALIBRATION = Path(__file__).resolve().parents[2] / "benchmarks" / "calibration.py"


def test_sac_on_hopper_passes_neither_for_mbpo_nor_for_redq(reference):
    verdicts = [cell for row in runpy.run_path(str(CALIBRATION))["impostors"]() for cell in row[2:]]
    assert len(verdicts) == 9
    assert all(verdict.startswith("falls short") for verdict in verdicts)


@pytest.mark.parametrize(
    "label",
    [
        "redq:simbav2",
        *(
            pytest.param(label, marks=pytest.mark.slow)
            for label in ("sac:simbav2", "sac:tianshou", "ppo:tianshou", "dreamerv3:2024-pixels")
        ),
    ],
)
def test_calibration(reference, label):
    rates = runpy.run_path(str(CALIBRATION))["calibrate"](label)
    assert max(rates.worst_false_alarm, rates.overall_false_alarm) <= 0.05
    assert max(rates.worst_miss, rates.overall_miss) <= 0.01
    assert rates.overall_reproduced >= 0.5
    assert rates.predicted == pytest.approx(rates.reproduced, abs=0.15)
