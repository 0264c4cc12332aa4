"""This project's own MBPO runs, as the source `mbpo:mbbench`. No test here can reach a published curve."""

import json
from dataclasses import replace

import pytest

import mbbench
from mbbench.algos.registry import load_algorithm
from mbbench.analysis.core.data import Curves
from mbbench.analysis.core.protocol import Protocol
from mbbench.analysis.loading.load import load
from mbbench.analysis.published import catalogue
from mbbench.analysis.published.library import Library
from mbbench.analysis.readers.log import Reading
from mbbench.analysis.summary import summarise
from mbbench.analysis.verdict.references import Against, Published
from mbbench.analysis.verdict.validation import run_validation
from mbbench.sweeps.planning.plan import plan

from helpers import ROOT

NOT_THE_PAPERS = "against this project's own runs and not the paper's"


@pytest.fixture
def balancing(write_run):
    """Writes seeds of a preset that learn to balance at about the step at which ours did."""

    def write(preset="paper"):
        (record,) = plan(mbbench.Sweep(algos="mbpo", preset=preset))
        stated = record.model_dump(include={"label", "task", "preset", "config", "env"})
        first_at_the_top = 9 if preset == "paper" else 10
        climb = [20] * (first_at_the_top - 1)
        top = [1000] * (21 - first_at_the_top)
        return [write_run([*climb, 400 + 50 * seed, *top], every=250, seed=seed, **stated) for seed in range(5)]

    return write


@pytest.mark.parametrize(("preset", "label"), [("paper", "mbpo"), ("quick", "mbpo-quick")])
def test_the_main_job_and_the_demo_end_in_a_verdict_without_a_network(preset, label, balancing, tmp_path):
    said = " ".join(summarise(balancing(preset), tmp_path).split())
    assert f"{label} on InvertedPendulum against {label}:mbbench: reproduced" in said
    assert f"Verdict for {label}: reproduced, {NOT_THE_PAPERS}" in said
    assert "missing" not in said
    assert "Settings that differ" not in said


@pytest.mark.parametrize("published", ["mbpo", "mbpo:mbbench", "mbpo-quick:mbbench"])
def test_the_sabotaged_mbpo_falls_short(published):
    validation = mbbench.validate(ROOT / "results/model-matters/Sabotaged-quick-real_ratio=0", published)
    (task,) = validation.tasks
    assert (validation.verdict, task.reference) == ("falls-short", "mbpo-quick:mbbench")
    assert task.diagnosis.metrics[0].name == "model_holdout_mse"


def test_json_and_the_report_say_whose_runs_they_are(balancing):
    runs = balancing()
    document = json.loads(mbbench.validate(runs).to_json())
    assert document["algos"][0]["recorded_reference"] is document["tasks"][0]["recorded_reference"] is True
    assert list(document["sources"]["mbpo:mbbench"]) == ["recorded.json"]
    page = mbbench.report(runs).read_text()
    assert "recorded by this project" in page
    assert "published, MIT" not in page


def test_they_serve_as_baselines_for_each_preset(balancing):
    comparison = mbbench.compare(balancing("paper") + balancing("quick"), "mbpo:mbbench", baseline="mbpo:mbbench")
    assert set(comparison.tables["tasks"].algo) == {"mbpo", "mbpo-quick", "mbpo:mbbench", "mbpo-quick:mbbench"}
    assert set(comparison.tables["versus"].baseline) == {"mbpo:mbbench"}


@pytest.mark.parametrize("like", [Protocol(), Protocol(obs="pixels"), Protocol(version=2023)])
def test_a_published_source_stays_the_default_wherever_there_is_one(like):
    on_hopper = replace(catalogue.recorded_references()[0], envs=("Hopper",))
    candidates = [on_hopper, *catalogue.references()["mbpo"]]
    assert catalogue.choose(candidates, "Hopper", like, "paper").label == "mbpo:authors"


def test_a_failed_download_neither_hides_them_nor_falls_back_on_them(balancing, write_run):
    balancing()
    write_run([10, 20, 30], task="HalfCheetah")
    validation, _ = run_validation(load("runs", Reading()), Published(tolerant=True, unavailable="no connection"))
    assert {task.env: task.reference for task in validation.tasks} == {
        "HalfCheetah": None,
        "InvertedPendulum": "mbpo:mbbench",
    }


def test_matching_them_does_not_carry_a_verdict_about_another_reference(balancing, write_run):
    """Pooled with the easy task, these Hopper seeds would pass."""
    balancing()
    for seed, top in enumerate((2500, 2600, 2700, 2800, 2900)):
        write_run([20, top - 100, top, top], seed=seed)
        write_run([20, 2950 + seed, 3050 + seed, 3050 + seed], seed=seed, label="theirs")
    theirs = Against(load("runs/theirs", Reading()))

    class OnlyHopperIsPublished:
        def find(self, run):
            return theirs.find(run) if run.task == "Hopper" else Published().find(run)

    validation, _ = run_validation(load("runs/mbpo", Reading()), OnlyHopperIsPublished())
    assert {task.env: task.verdict for task in validation.tasks} == {
        "Hopper": "inconclusive",
        "InvertedPendulum": "reproduced",
    }
    assert validation.verdict == "inconclusive"
    assert "Not counted" in validation.algos[0].reason
    assert NOT_THE_PAPERS not in str(validation)


def test_runs_that_are_the_reference_are_told_so():
    (task,) = mbbench.validate(ROOT / "results/mbpo-pendulum/mbpo-quick").tasks
    assert any("the two sides are not independent" in note for note in task.notes)


@pytest.mark.parametrize("reference", catalogue.recorded_references(), ids=lambda reference: reference.label)
def test_they_are_runs_of_todays_presets(reference):
    """If this fails after a change to MBPO, record the runs again: users would be held against another algorithm."""
    seeds = sum((Library().curves(reference, task) for task in reference.tasks), Curves()).runs
    for run in seeds:
        (record,) = plan(mbbench.Sweep(algos="mbpo", envs=run.env, preset=reference.preset))
        assert run.settings == record.identity()
        assert run.record.revision_number == load_algorithm("mbpo").revision
    assert len({(run.task, run.seed) for run in seeds}) == len(seeds) > 0
