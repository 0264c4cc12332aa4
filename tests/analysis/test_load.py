import io
import shutil

import numpy as np
import pandas as pd
import pytest

import mbbench
from mbbench import InputError
from mbbench.analysis.core.names import find_algorithm, task_name
from mbbench.analysis.loading.load import load
from mbbench.analysis.readers.log import Reading
from mbbench.analysis.readers.paths import Name, read_name

from helpers import ROOT


def names(data, **options):
    return [(run.algo, run.env, run.seed) for run in load(data, Reading(**options)).runs]


def write_logs(root, *paths):
    for index, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"step,return\n100,{index}\n200,50\n")


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("dmc_cup_catch", "ball_in_cup_catch"),
        ("walker-walk", "walker_walk"),
        ("dmcontrol___cartpole--swingup_sparse", "cartpole_swingup_sparse"),
        ("mbbench/Hopper-v0", "Hopper"),
        ("gym___HalfCheetah-v4", "HalfCheetah-v4"),
        ("humanoid_truncated_obs", "HumanoidTruncatedObs"),
        ("humanoid_run", "humanoid_run"),
        ("HopperBulletEnv-v0", "HopperBulletEnv-v0"),
    ],
)
def test_task_names(written, name):
    assert task_name(written) == name


def test_algorithm_names():
    labels = ["mbpo-quick-real_ratio=0", "my_Dreamer-V2", "dreamer_v1", "REDQ_utd20", "sac+mbpo", "isaac"]
    assert [find_algorithm(label) for label in labels] == ["mbpo", "dreamerv2", "dreamer", "redq", None, None]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("SAC/SAC-Hopper-v2/SAC-Hopper-v2_s25/progress.txt", Name("SAC", "Hopper-v2", "25")),
        ("mbpo/default/gym___Ant-v4/2025.03.02/3/results.csv", Name("mbpo", "Ant-v4", "3")),
        ("Hopper-v4__sac_continuous_action__1__1670000000", Name("sac_continuous_action", "Hopper-v4", "1")),
        ("SAC_Pendulum-v1_0a1b2_00001_1_seed=7_2024-01-31_12-00-00", Name("SAC", "Pendulum-v1", "7")),
        ("SAC_2", Name("SAC", None, "2")),
        ("horizon_15/run3.csv", Name("horizon_15", None, "3")),
        ("lr_0.001/walker-walk.csv.gz", Name("lr_0.001", "walker_walk", None)),
    ],
)
def test_what_a_path_tells(path, name):
    assert read_name(path) == name


def test_a_folder_of_logs_is_named_from_its_paths_and_the_flags(tmp_path, notes):
    write_logs(tmp_path, "sac/Hopper-v4/seed1.csv", "sac/Hopper-v4/seed2.csv", "td3/Ant-v4/seed1.csv")
    (tmp_path / "sac" / "config.json").write_text('{"lr": 0.1}')
    (tmp_path / "sac" / "stdout.txt").write_bytes(b"caf\xe9 step 1 reward 2\n")
    assert names(tmp_path) == [("sac", "Hopper-v4", "1"), ("sac", "Hopper-v4", "2"), ("td3", "Ant-v4", "1")]
    assert "passed over 2 files" in notes.text
    assert names(tmp_path, algo="td3") == names(tmp_path, env="Ant") == [("td3", "Ant-v4", "1")]
    with pytest.raises(InputError, match="They are on: Ant-v4, Hopper-v4"):
        names(tmp_path, env="Walker2d")


def test_files_with_unlike_names_are_pooled_only_on_request(tmp_path):
    write_logs(tmp_path, "first.csv", "second.csv")
    assert names(tmp_path) == [("first", "unnamed", "0"), ("second", "unnamed", "0")]
    assert names(tmp_path, algo="mine", env="Hopper") == [("mine", "Hopper", "0"), ("mine", "Hopper", "1")]


def test_a_damaged_log_in_a_folder_stops_the_reading(tmp_path):
    write_logs(tmp_path, "seed1.csv")
    (tmp_path / "seed2.csv").write_text("step,return\n100,oops\n200,1\n")
    with pytest.raises(InputError, match=r"seed2\.csv: line 2"):
        names(tmp_path)


def test_the_files_of_one_sb3_run_are_one_seed(tmp_path):
    np.savez(tmp_path / "evaluations.npz", timesteps=[20, 40], results=[[1, 3], [5, 7]])
    for index, rows in enumerate(["1,10,1\n3,10,3\n", "2,5,1\n4,15,4\n"]):
        header = f'#{{"t_start": {100 + index}, "env_id": "Hopper-v4"}}\nr,l,t\n'
        (tmp_path / f"{index}.monitor.csv").write_text(header + rows)
    (run,) = load(tmp_path, Reading()).runs
    assert (run.env, run.protocol.returns, run.series.values.tolist()) == ("Hopper-v4", "eval", [2, 6])
    assert (run.training.steps.tolist(), run.training.values.tolist()) == ([10, 15, 25, 40], [1, 2, 3, 4])


def test_runs_of_different_identity_are_never_pooled(write_run, tmp_path, notes):
    write_run([1, 2], seed=0)
    write_run([1, 3], seed=1, config={"real_ratio": 0.5})
    assert [algo for algo, *_ in names(tmp_path)] == ["mbpo (real_ratio=0.05)", "mbpo (real_ratio=0.5)"]
    assert "not seeds of one experiment" in notes.text


def test_a_label_that_changed_between_tasks_is_pointed_out(write_run, notes):
    hopper, ant = write_run([1, 2]), write_run([1, 2], task="Ant", config={"real_ratio": 0.1})
    names([hopper, ant])
    assert not notes.text
    names([hopper, write_run([1, 2], task="Walker2d", revision="2")])
    assert "mbpo is not one experiment on all tasks" in notes.text


def test_task_versions_and_other_codebases_are_never_pooled(write_run, learner):
    data = [write_run([1, 2]), learner([5], algo="mbpo", env="Hopper-v4")]
    assert [algo for algo, *_ in names(data)] == ["mbpo (mbbench, Hopper)", "mbpo (other logs, Hopper-v4)"]


def test_a_copy_counts_once_but_the_same_seed_from_elsewhere_is_another_experiment(write_run, tmp_path):
    write_run([1, 2])
    shutil.copytree(tmp_path / "runs", tmp_path / "backup")
    assert len(names(tmp_path)) == 1
    write_run([1, 3])
    assert [algo for algo, *_ in names(tmp_path)] == ["mbpo (backup)", "mbpo (runs)"]


def test_a_line_that_a_run_is_writing_is_not_read(write_run):
    folder = write_run([1, 2], state="running")
    with (folder / "curve.csv").open("a") as file:
        file.write("2000,3")
    assert mbbench.curves(folder)["return"].tolist() == [1, 2]


def test_without_a_status_file_the_curve_tells_whether_a_run_finished(write_run, tmp_path):
    write_run([1, 2, 3], state=None)
    write_run([1, 2], state=None, seed=1, steps=2000)
    assert [run.status for run in load(tmp_path, Reading()).runs] == ["finished", "unfinished"]


def test_any_logged_metric_can_be_the_curve(write_run, tmp_path):
    write_run([1, 2], training=[7, 8], metrics="env_step,wall_time,alpha,model_error\n10,1,0.5,\n20,2,0.25,3\n")
    write_run([1, 2], algo="sac", metrics="env_step,wall_time,alpha\n10,1,0.1\n")
    assert mbbench.curves(tmp_path, y="model_error").to_numpy().tolist() == [["mbpo", "Hopper", "0", 20, 3]]
    assert mbbench.curves(tmp_path, y="alpha")["alpha"].tolist() == [0.5, 0.25, 0.1]
    assert mbbench.curves(tmp_path, y="train_return")["return"].tolist() == [7, 8]
    with pytest.raises(InputError, match="Did you mean 'alpha'"):
        mbbench.curves(tmp_path, y="alpah")


def test_printed_points_read_back_the_same(write_run, tmp_path, command):
    write_run([1.5, 0.1 + 0.2], label="=SUM(A1)")
    write_run([1, 2], label='a "b", c', state="diverged", stopped_at=1500, steps=3000)
    status, printed, _ = command("curves", tmp_path / "runs")
    assert status == 0
    assert set(pd.read_csv(io.StringIO(printed))["algo"]) == {"'=SUM(A1)", 'a "b", c'}
    (tmp_path / "points.csv").write_text(printed)
    pd.testing.assert_frame_equal(mbbench.curves(tmp_path / "points.csv"), mbbench.curves(tmp_path / "runs"))
    assert [run.diverged_at for run in load(tmp_path / "points.csv", Reading()).runs] == [None, 1500]


def test_a_dataframe_may_be_wide_and_indexed_by_step():
    frame = pd.DataFrame({0: [1.0, 2.0], 1: [3.0, np.nan]}, pd.Index([100, 200], name="step"))
    assert mbbench.curves(frame)[["seed", "env_step", "return"]].to_numpy().tolist() == [
        ["0", 100, 1],
        ["0", 200, 2],
        ["1", 100, 3],
    ]


def test_a_metric_is_a_loss_weight_only_if_its_loss_was_logged_too(tmp_path):
    shutil.copytree(ROOT / "results/quick/sac-quick/InvertedPendulum/seed-0", "seed-0")
    (tmp_path / "seed-0/metrics.csv").write_text("env_step,weight_norm,weight_kl,kl_loss\n10,1,2,3\n")
    (run,) = load("seed-0", Reading()).runs
    assert list(run.loss_weights) == ["kl"]
