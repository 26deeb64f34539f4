"""Jobs that run the user's own code: entry_code.py, and the example in the manual."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from footprint import memory_of
from harness import ENDLESS, ROOT, Cistern, overrides, roles, wait_until

EXAMPLES = 203
SLOW = {"settings.step_seconds": 0.01}


def write_entry_job(folder):
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("entry_code.py"), folder)
    job = {
        "train": {"entry": "entry_code:train", "batch_size": 16, "epochs": 2},
        "evaluation": {"entry": "entry_code:evaluation", "batch_size": 4, "every_steps": 0, "minimize": "loss"},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


@pytest.fixture
def job(tmp_path):
    return write_entry_job(tmp_path / "code")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entries")
    with Cistern(folder) as commands:
        yield commands.train(write_entry_job(folder / "code"), roles(2, 2, 2) | SLOW | {"evaluation.every_steps": 20})


def evaluate(cistern, run, settings=None, *arguments, expect=0):
    result = cistern.run("eval", run.folder, *overrides(settings), *arguments, expect=expect)
    return result.json() if expect == 0 else result


def assert_each_trained(summary, times):
    scores = summary["eval"]
    assert (summary["samples"], scores["fewest_visits"], scores["most_visits"]) == (640 * times, times, times)


def test_a_job_trains_and_counts_each_example_once(trained):
    summary = trained.summary()
    assert_each_trained(summary, 2)
    scores = summary["eval"]
    assert (scores["step"], scores["samples"], scores["ids"], scores["ordered"]) == (80, EXAMPLES, sum(range(203)), 1)
    assert scores["auc"] > 0.85 and "incomplete" not in scores
    assert {member["role"] for member in summary["members"]} == {"server", "trainer", "evaluator"}


def test_the_result_is_the_same_for_any_pool(cistern, trained):
    # So large that they are folded in several rounds.
    bulky = {"settings.ballast": 400_000}
    alone = evaluate(cistern, trained, None, "--evaluators", 1)
    assert alone == evaluate(cistern, trained, bulky, "--evaluators", 3) == trained.summary()["eval"]


def test_the_best_checkpoint_follows_the_named_figure(cistern, trained, job):
    assert trained.summary()["best"]["loss"] == min(record["loss"] for record in trained.records("eval"))
    worst = {"evaluation": {"entry": "entry_code:evaluation", "every_steps": 10, "exclusive": True, "maximize": "loss"}}
    run = cistern.train(job, worst | SLOW | {"train.epochs": 1})
    best = run.summary()["best"]
    assert best["loss"] == max(record["loss"] for record in run.records("eval")) and best["step"] < 40
    assert evaluate(cistern, run, None, "--step", "best") == best


def test_eval_takes_other_data_and_a_cap(cistern, trained, tmp_path):
    (tmp_path / "count").write_text("57")
    assert evaluate(cistern, trained, None, "--data", "count")["samples"] == 57
    assert evaluate(cistern, trained, {"evaluation.max_samples": 10})["ids"] == 45


def test_examples_that_fail_are_named_and_cost_only_themselves(cistern, trained, tmp_path):
    faults = {"raises": [5], "wide": [30], "dies": [77], "huge": [100], "large": [120, 121, 122]}
    faults |= {"dies_once": 150, "mark": str(tmp_path / "died")}
    result = evaluate(cistern, trained, {"settings": faults, "evaluation.memory": "100MiB"}, "--evaluators", 2)
    assert (tmp_path / "died").exists()
    assert (result["incomplete"], result["failed"], result["samples"]) == (True, 4, EXAMPLES - 4)
    assert (result["ids"], result["ordered"]) == (sum(range(EXAMPLES)) - 5 - 30 - 77 - 100, 1)
    reasons = {failure["example"]: failure["reason"] for failure in result["failures"]}
    assert list(reasons) == ["point-5", "point-30", "point-77", "point-100"]
    assert re.fullmatch(r"KeyError: 'planted in scoring' \(entry_code.py:\d+\)", reasons["point-5"])
    assert reasons["point-30"].startswith("expected shape (4) at ['x'], found (5)")
    assert "killed by signal 9" in reasons["point-77"]
    assert "more than evaluation.memory" in reasons["point-100"]


def test_a_run_resumes_and_refuses_other_data(cistern, job):
    first = cistern.start_training(job, SLOW | {"cluster.trainers": 2, "train.epochs": 1000})
    first.wait_for_step(5)
    first.process.signal(signal.SIGINT)
    epochs = first.wait(128 + signal.SIGINT).summary()["steps"] // 40 + 2
    refused = cistern.train(job, {"train.epochs": epochs, "settings.size": 600}, "--resume", expect=2)
    assert "resume" in refused.result.err
    assert_each_trained(cistern.train(job, {"train.epochs": epochs}, "--resume").summary(), epochs)


def test_a_run_starts_from_the_weights_of_another(cistern, trained, job):
    scores = cistern.train(job, {"train.epochs": 1}, "--init-from", trained.folder).summary()["eval"]
    assert (scores["step"], scores["fewest_visits"], scores["most_visits"]) == (40, 3, 3)
    assert scores["loss"] < trained.summary()["eval"]["loss"]


def test_a_warm_start_outlasts_the_loss_of_the_coordinator_and_then_a_server(cistern, trained, job):
    settings = {"settings.step_seconds": 0.05, "train.epochs": 3, "cluster.servers": 2}
    run = cistern.start_training(job, settings, "--init-from", trained.folder)
    run.wait_for_step(3)
    os.kill(*run.pids("coordinator"), signal.SIGKILL)
    run.wait_for(lambda status: status["setbacks"]["coordinator_restarts"] and status["step"] > 0, "the takeover")
    os.kill(run.pids("server")[0], signal.SIGKILL)
    summary = run.wait().summary()
    assert summary["setbacks"]["rollbacks"] == 1
    assert (summary["samples"], summary["eval"]["fewest_visits"], summary["eval"]["most_visits"]) == (3 * 640, 5, 5)


def test_trainers_are_replaced_added_and_dismissed(cistern, job):
    run = cistern.start_training(job, {"settings.step_seconds": 0.03, "train.epochs": 6})
    run.wait_for_step(3)
    (victim,) = run.wait_for_members("trainer", 1, "working")
    os.kill(victim["pid"], signal.SIGKILL)
    cistern.run("scale", run.folder, "--trainers", 2)
    run.wait_for_members("trainer", 2, "working")
    cistern.run("scale", run.folder, "--trainers", 1)
    assert_each_trained(run.wait().summary(), 6)
    assert run.result.err.count("starting another") == 1


def test_roles_run_apart_from_any_folder(cistern, job):
    run = cistern.start_coordinator(job)
    evaluator = cistern.start_member("evaluator", run.address())
    run.wait_for_members("evaluator", 1, "idle")
    members = [evaluator, *(cistern.start_member(role, run.address()) for role in ("server", "trainer"))]
    assert_each_trained(run.wait().summary(), 2)
    for member in members:
        member.wait()


def test_memory_is_flat_over_20_evaluations_of_code_that_leaks(cistern, job):
    leak = {"settings.leak": 200_000, "settings.ballast": 20_000}  # 10 MB and 1 MB in each evaluation.
    run = cistern.start_training(job, ENDLESS | SLOW | leak | {"evaluation.every_steps": 5})
    run.process.until(lambda: run.status() and len(evaluations(run)) >= 2, "two evaluations")
    pids = [pid for role in ("evaluator", "coordinator") for pid in run.pids(role)]
    sizes = []
    for _ in range(21):
        count = len(evaluations(run))
        run.process.until(lambda count=count: len(evaluations(run)) > count, "the next evaluation")
        sizes.append([memory_of(pid, "RssAnon") >> 10 for pid in pids])
    cistern.run("scale", run.folder, "--trainers", 0)
    wait_until(lambda: not any("evaluate" in words for words in run.process.family().values()), "the child to exit")
    peaks = [record["peak"] for record in evaluations(run)]
    assert max(peaks) < 1.1 * min(peaks)
    # A heap grows now and then, until it has room for the most copies of a result that are in flight at once.
    # A role that kept each result would grow every time, by 20 MB in all.
    growth = np.diff(sizes, axis=0)
    assert (np.median(growth, axis=0) < 64).all() and (growth.sum(axis=0) < 10_000).all(), sizes


def evaluations(run):
    return run.records("eval") if (run.folder / "metrics.jsonl").exists() else []


@pytest.mark.parametrize(
    ("settings", "planted", "steps"),
    [({"settings.raise_at": 30}, "planted in training", 1), ({"settings.all_raise": True}, "planted in scoring", 80)],
)
def test_a_traceback_is_shown_once_and_the_work_is_saved(cistern, job, settings, planted, steps):
    run = cistern.train(job, roles(1, 2, 2) | SLOW | settings, expect=2)
    errors = run.result.err
    assert errors.count("Traceback") == 1 and "entry_code.py" in errors and "cistern/entry" not in errors
    assert re.search(rf'\| +raise \w+\("{planted}"\)', errors)
    assert run.summary()["checkpoint"] and run.summary()["steps"] >= steps


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.entry": "absent:train"}, "there is no module absent in"),
        ({"evaluation.entry": "entry_code:evaluate"}, "has no evaluate; the nearest is evaluation"),
        ({"evaluation.entry": "builtins:id"}, "returned a int; it must return cistern.entry.Evaluation"),
        ({"evaluation.minimize": "los"}, "ranks evaluations by 'los', but entry_code:evaluation gives only accuracy"),
        ({"settings.return_at": 7}, "returned before the job's batches were trained"),
        ({"code": "/absent"}, "the job's code is in /absent"),
    ],
)
def test_a_mistake_in_the_job_is_named(cistern, job, settings, message):
    errors = cistern.train(job, settings, expect=2).result.err
    assert errors.count(message) == 1 and "Traceback" not in errors


def test_a_python_that_cannot_serve_is_named(cistern, job, tmp_path):
    assert "which is no program" in cistern.train(job, env={"CISTERN_PYTHON": "absent"}, expect=2).result.err
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    errors = cistern.train(job, env={"CISTERN_PYTHON": str(tmp_path / "bare/bin/python")}, expect=2).result.err
    assert "bare/bin/python cannot import the cistern package (No module named 'numpy')" in errors


def test_commands_for_native_models_refuse(cistern, trained, job):
    assert "train.entry" in cistern.run("predict", trained.folder, "--data", job, expect=2).err


def test_check_names_examples_with_a_wrong_shape(cistern, job):
    passed = cistern.run("check", job).out
    assert "all 640 examples were read" in passed and "203 examples were scored, for accuracy, loss" in passed
    faults = {"wide_in_training": [611], "wide": [9], "raises": [40]}
    errors = cistern.run("check", job, *overrides({"settings": faults}), expect=2).err
    assert "training example 611: expected shape (4) at ['x'], found (5)" in errors
    assert "evaluation, point-9: expected shape (4) at ['x'], found (5)" in errors
    assert "evaluation, point-40: KeyError" in errors
    died = cistern.run("check", job, *overrides({"settings.dies": [9]}), expect=1).err
    assert "killed by signal 9" in died and "while scoring the batch from point-8" in died


def test_the_example_in_the_manual_learns(cistern, tmp_path):
    manual = (ROOT / "docs/user-code.md").read_text()
    (tmp_path / "job.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    (tmp_path / "rings.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    summary = cistern.train("job.yaml", {"evaluation.every_steps": 0}).summary()
    assert (summary["samples"], summary["eval"]["samples"]) == (20_000, 500)
    assert summary["eval"]["accuracy"] > 0.9


@pytest.mark.long
def test_a_pytorch_model_with_a_table_is_checked_trained_and_scored_alike_by_any_pool(cistern, tmp_path):
    shutil.copy(Path(__file__).with_name("entry_torch_code.py"), tmp_path / "model.py")
    job = {"train": {"entry": "model:train", "max_steps": 50}, "evaluation": {"entry": "model:evaluation"}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    errors = cistern.run("check", "job.yaml", "--set", "settings.grey=150", expect=2).err
    assert "training example 150: expected shape (3, 4, 4) at [1], found (1, 4, 4)" in errors
    assert "evaluation, example 150: expected shape (3, 4, 4) at [1], found (1, 4, 4)" in errors

    run = cistern.train("job.yaml", {"evaluation.every_steps": 0})
    scores = run.summary()["eval"]
    assert (scores["step"], scores["samples"]) == (50, EXAMPLES)
    assert scores["auc"] > 0.9 and 0.1 < scores["unseen_key_share"] < 0.2
    assert evaluate(cistern, run, None, "--evaluators", 3) == scores


def test_trainers_start_alike_and_then_draw_their_own_random_numbers(cistern, job):
    (job.parent / "drawing.py").write_text(
        "import os, pathlib, random, time, cistern\n"
        "def train(job):\n"
        "    draws = [random.random()]\n"
        "    with cistern.connect() as client:\n"
        "        for batch in job.dataset(range(64)):\n"
        "            draws.append(random.random())\n"
        "            if len(draws) == 2: pathlib.Path(f'draws-{os.getpid()}').write_text(repr(draws))\n"
        "            while len([name for name in os.listdir() if name.startswith('draws-')]) < 2:\n"
        "                time.sleep(0.01)\n"
        "            client.push(batch=batch).result()\n"
    )
    train = {"entry": "drawing:train", "batch_size": 1, "ramp_steps": 0}
    job.write_text(yaml.safe_dump({"train": train, "cluster": {"trainers": 2}}))
    cistern.train(job)
    first, second = (yaml.safe_load(path.read_text()) for path in job.parent.glob("draws-*"))
    assert first[0] == second[0] and first[1] != second[1]
