"""What `cistern train` computes."""

import math
import statistics

import pytest
from harness import roles, shared, write_job

SYNC = {"train.mode": "sync", "evaluation.every_steps": 0}


@pytest.mark.parametrize(
    ("data", "samples", "reference"), [("criteo", 20_000, 0.7527), ("movietweetings", 160_000, 0.7955)]
)
def test_real_data_scores_as_in_pytorch(cistern, data, samples, reference):
    scores = []
    for seed in range(1, 6):
        settings = roles(2, 2, 2) | {"train.seed": seed, "evaluation.every_steps": 0}
        summary = cistern.train(shared(f"{data}/job.yaml"), settings, out=f"seed-{seed}").summary()
        assert summary["samples"] == samples
        scores.append(summary["eval"]["auc"])
    print(f"{data}: mean AUC {statistics.mean(scores):.4f}, from {min(scores):.4f} to {max(scores):.4f}")
    assert statistics.mean(scores) >= reference - 0.005


@pytest.mark.parametrize("model", [{}, {"model.batch_norm": True, "model.dropout": 0.3}], ids=["plain", "noisy"])
def test_sync_gives_the_same_bits_in_any_cluster(cistern, job, model):
    settings = SYNC | {"train.epochs": 2, "evaluation.every_steps": 100} | model
    small = cistern.train(job, settings | roles(1, 1, 1), out="small")
    large = cistern.train(job, settings | roles(2, 3, 2), out="large")
    assert sum(member.get("batches", 0) > 0 for member in large.summary()["members"]) == 3
    predictions = small.predictions(job.parent / "train.csv")
    assert len(set(predictions)) > 3000
    assert large.predictions(job.parent / "train.csv") == predictions
    assert large.summary()["eval"] == small.summary()["eval"]
    assert small.summary()["eval"]["auc"] > 0.7


def test_seed_shuffling_and_dropout_each_change_the_result(cistern, job):
    changes = [{}, {"train.seed": 2}, {"data.shuffle": False}, {"model.dropout": 0.3}]
    runs = [cistern.start_training(job, SYNC | change, out=f"run-{i}") for i, change in enumerate(changes)]
    assert len({run.wait().summary()["eval"]["logloss"] for run in runs}) == len(changes)


def test_every_epoch_counts_each_row_once_with_its_short_batch(trained):
    summary = trained.summary()
    assert (summary["steps"], summary["samples"]) == (2 * math.ceil(4001 / 32), 2 * 4001)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"train.max_steps": 1}, 1),
        ({"train.max_steps": 301}, 301),
        ({"train.max_steps": 301, "train.epochs": 1}, 125),
        ({"train.max_steps": 37, "train.mode": "sync"}, 37),
    ],
)
def test_max_steps(cistern, job, settings, steps):
    summary = cistern.train(job, settings | roles(2, 2, 1) | {"evaluation.every_steps": 0}).summary()
    assert (summary["steps"], summary["samples"], summary["eval"]["step"]) == (steps, 32 * steps, steps)


def test_less_data_than_one_batch_with_more_trainers_than_batches(cistern):
    summary = cistern.train(write_job(cistern.folder, train_rows=5, eval_rows=1), roles(2, 3, 2)).summary()
    assert (summary["steps"], summary["samples"], summary["eval"]["samples"]) == (1, 5, 1)
    assert summary["eval"]["auc"] is None


def test_a_job_without_evaluation_data(cistern, job):
    run = cistern.train(job, {"data.eval": None})
    assert run.summary()["eval"] is None
    assert "none yet" in run.result.out
    assert "--data" in cistern.run("eval", run.folder, expect=2).err
    assert cistern.run("eval", run.folder, "--data", job.parent / "eval.csv").json()["auc"] > 0.7


@pytest.mark.parametrize(
    ("schedule", "rate"),
    [
        ({"warmup_steps": 500}, 0.01 * 125 / 500),
        ({"decay_start": 25, "decay_steps": 200, "decay_power": 2}, 0.01 * 0.5**2),
        ({"decay_start": 25, "decay_steps": 10, "end_lr": 0.0007}, 0.0007),
    ],
)
def test_the_servers_report_the_scheduled_rate(cistern, job, schedule, rate):
    settings = {f"optimizer.{key}": value for key, value in schedule.items()} | {"optimizer.damping": False}
    last = cistern.train(job, settings | {"cluster.servers": 2, "data.eval": None}).records("train")[-1]
    assert (last["step"], last["lr"]) == (125, pytest.approx(rate, rel=1e-6))


def test_no_weight_moves_once_the_rate_has_fallen_to_zero(cistern, job):
    settings = SYNC | {"optimizer.decay_start": 35, "optimizer.decay_steps": 1}
    short, long = (cistern.start_training(job, settings | {"train.epochs": n}, out=f"run-{n}") for n in (2, 3))
    assert short.wait().summary()["eval"]["auc"] > 0.6
    assert long.wait().predictions(job.parent / "eval.csv") == short.predictions(job.parent / "eval.csv")


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_batch_whose_gradient_overflows_is_skipped_and_counted(cistern, mode):
    job = write_job(cistern.folder, train_rows=3998, data={"log_dense": False})
    with (cistern.folder / "train.csv").open("a") as data:
        data.write("0,3e38,1,i1,t1\n1,3e38,1,i1,t1\n")
    run = cistern.train(job, {"train.mode": mode, "data.shuffle": False} | roles(2, 2, 1))
    summary = run.summary()
    assert (summary["steps"], summary["skipped_batches"], summary["samples"]) == (125, 1, 4000 - 32)
    assert summary["eval"]["auc"] > 0.65
    assert "skipped: 1 batch" in run.result.out


def test_a_job_that_diverges_fails_and_says_what_to_do(cistern, job):
    run = cistern.train(job, {"optimizer": {"type": "sgd", "lr": 1e20}}, expect=1)
    assert "in a row" in run.result.err
    assert "optimizer.lr" in run.result.err
    assert run.summary()["status"] == "failed"
    assert "optimizer.lr" in run.summary()["reason"]
