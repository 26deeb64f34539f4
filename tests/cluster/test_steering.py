"""Early stopping, and lowering the learning rates on a plateau."""

import signal

import pytest
from harness import ENDLESS, Cistern, overrides, roles
from test_entries import write_entry_job

# No gain is ever large enough, so the evaluations of the steps 200, 300, ... each count against the first.
FLAT = {"evaluation.every_steps": 100, "evaluation.min_delta": 1, "train.epochs": 0}
SYNC = FLAT | {
    "train.mode": "sync",
    "train.max_steps": 10**6,
    "evaluation.plateau_patience": 2,
    "evaluation.early_stopping_patience": 9,
}


def course(run):
    return {record["step"]: (record["auc"], record["trend"]) for record in run.records("eval")}


@pytest.fixture(scope="module")
def calm(job, tmp_path_factory):
    with Cistern(tmp_path_factory.mktemp("calm")) as commands:
        run = commands.train(job, SYNC)
        yield run, run.predictions(job.parent / "eval.csv")


def test_sync_lowers_the_rates_and_stops_at_the_evaluated_step(calm):
    run, _ = calm
    summary, records = run.summary(), run.records("eval")
    assert [record["step"] // 100 for record in records] == list(range(1, 11))
    assert [record["trend"]["lr_scale"] for record in records] == [0.5 ** (count // 2) for count in range(10)]
    assert (summary["status"], summary["stopped_early"], summary["steps"]) == ("succeeded", True, records[-1]["step"])
    assert run.records("train")[-1]["lr"] == 0.01 / 16
    assert "stopped early: auc has not improved" in run.result.out


def test_the_checkpoint_of_the_last_step_has_its_score_though_it_is_not_the_best(cistern, job):
    settings = {"evaluation.minimize": "logloss", "optimizer.lr": 0.05, "evaluation.early_stopping_patience": 3}
    run = cistern.train(job, SYNC | settings | {"evaluation.plateau_patience": 0})
    summary = run.summary()
    assert summary["best"]["step"] < summary["steps"]
    last = cistern.run("checkpoint", "list", run.folder).out.splitlines()[-1]
    assert f"auc {summary['eval']['auc']:.4f}" in last


def test_a_lowered_rate_is_that_of_a_job_that_was_given_it(cistern, job):
    settings = FLAT | {"train.mode": "sync", "train.max_steps": 250, "model.batch_norm": True}
    steered = cistern.train(job, settings | {"evaluation.plateau_patience": 1}, out="steered")
    cut = steered.records("eval")[1]
    assert cut["trend"]["lr_scale"] == 0.5
    cistern.train(job, settings | {"train.max_steps": cut["step"]})
    by_hand = cistern.train(job, settings | {"optimizer.lr": 0.005}, "--resume")
    assert steered.predictions(job.parent / "eval.csv") == by_hand.predictions(job.parent / "eval.csv")


def test_sync_takes_the_same_course_through_a_resume_and_failures(cistern, job, calm):
    settings = SYNC | roles(2, 2, 2) | {"checkpoint.every_steps": 150, "checkpoint.keep_best": False}
    cistern.train(job, settings | {"train.max_steps": calm[0].records("eval")[2]["step"]})

    # Without an evaluator the job stands still at each evaluation, so that it cannot end before the faults.
    arguments = [job, *overrides(settings), "--resume"]
    first = cistern.start_coordinator(*arguments)
    address = first.address()
    server, _ = (cistern.start_member("server", address) for _ in range(2))
    for _ in range(2):  # Slow enough that an evaluator is stopped before the job is two evaluations further.
        cistern.start_member("trainer", address, "--pad-steps", "10ms")

    def hold_at(run, step):
        evaluator = cistern.start_member("evaluator", address)
        run.process.until(lambda: run.records("eval")[-1]["step"] >= step, f"the evaluation of step {step}")
        evaluator.signal(signal.SIGTERM)
        evaluator.wait(128 + signal.SIGTERM)

    assert first.wait_for(lambda status: "for an evaluator" in status["detail"], "the wait")["step"] // 100 == 4
    hold_at(first, 400)
    first.process.signal(signal.SIGKILL)
    first.wait(-signal.SIGKILL)
    run = cistern.start_coordinator(*arguments, listen=address)
    hold_at(run, 600)
    place = next(member["address"] for member in run.status()["members"] if member["pid"] == server.pid)
    server.signal(signal.SIGKILL)
    server.wait(-signal.SIGKILL)
    cistern.start("server", "--coordinator", address, "--listen", place)
    cistern.start_member("evaluator", address)

    setbacks = run.wait().summary()["setbacks"]
    assert (setbacks["coordinator_restarts"], setbacks["rollbacks"]) == (1, 1)
    assert course(run) == course(calm[0])
    assert run.predictions(job.parent / "eval.csv") == calm[1]


def test_async_stops_early_and_stays_stopped_until_given_more_patience(cistern, job):
    settings = FLAT | ENDLESS | roles(2, 2, 1) | {"evaluation.plateau_patience": 1}
    run = cistern.train(job, settings | {"evaluation.early_stopping_patience": 2})
    summary = run.summary()
    assert summary["stopped_early"] and summary["eval"]["step"] == summary["steps"]
    assert cistern.run("eval", run.folder).json() == summary["eval"]
    assert run.records("eval")[-1]["trend"]["lr_scale"] == 0.25

    again = cistern.train(job, settings | {"evaluation.early_stopping_patience": 2}, "--resume").summary()
    assert (again["stopped_early"], again["steps"]) == (True, summary["steps"])

    run = cistern.train(job, settings | {"evaluation.early_stopping_patience": 4}, "--resume")
    assert run.summary()["steps"] > summary["steps"]
    assert run.records("eval")[-1]["trend"]["since_best"] == 4
    assert run.records("train")[-1]["lr"] in (0.01 / 8, 0.01 / 16)


def test_a_job_that_overfits_stops_and_keeps_its_best_weights(cistern, job):
    settings = {"train.mode": "sync", "train.epochs": 100, "evaluation.every_steps": 125}
    run = cistern.train(job, settings | {"evaluation.minimize": "logloss", "evaluation.early_stopping_patience": 2})
    best, *later = run.records("eval")[-3:]
    assert run.summary()["stopped_early"]
    assert all(record["logloss"] > best["logloss"] for record in later)
    assert cistern.run("eval", run.folder, "--step", "best").json()["logloss"] == best["logloss"]


def test_a_figure_of_the_users_code_steers_too(cistern):
    job = write_entry_job(cistern.folder / "code")
    settings = FLAT | ENDLESS | {"evaluation.plateau_patience": 1, "evaluation.early_stopping_patience": 2}
    run = cistern.train(job, settings)
    trend = run.records("eval")[-1]["trend"]
    assert run.summary()["stopped_early"]
    assert (trend["metric"], trend["best"], trend["lr_scale"]) == ("loss", run.records("eval")[0]["loss"], 0.25)
    assert run.records("train")[-1]["lr"] in (0.1 / 2, 0.1 / 4)
