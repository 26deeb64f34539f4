"""Tables that outgrow the servers' memory, and tables that admit and forget keys."""

import random
import re
import signal
import statistics
from pathlib import Path

import pytest
from footprint import files_under
from harness import ENDLESS, roles, step_of, write_job

SYNC = {"train.mode": "sync", "evaluation.every_steps": 0}
TINY = {"cluster.server_memory": "1MiB"}
IDS = {"train": "train.csv", "eval": None, "dense": [], "sparse": ["a", "b"], "multi_hot": {}, "shuffle": False}


def servers(run):
    return [member for member in run.summary()["members"] if member["role"] == "server"]


def write_ids(folder, rows, **sections):
    """A job, for `data=IDS`, with one example for each pair of ids."""
    job = write_job(folder, 1, 1, **sections)
    lines = [f"{number % 2},{a},{b}" for number, (a, b) in enumerate(rows)]
    (folder / "train.csv").write_text("\n".join(["label,a,b", *lines]) + "\n")
    return job


@pytest.fixture(scope="module")
def wide_job(tmp_path_factory):
    """About 2,200 users, in rows of 1.5 KiB, most of which come back; 63 steps an epoch."""
    sections = {"tables": {"user": {"dim": 128}}, "train": {"batch_size": 64, "epochs": 2}}
    return write_job(tmp_path_factory.mktemp("wide"), users=3000, **sections)


@pytest.mark.parametrize(
    "retention", [{}, {"model.admit_after": 2, "model.expire_after": 56}], ids=["all_keys", "admission_and_expiry"]
)
def test_sync_gives_the_same_bits_in_memory_on_disk_and_after_a_kill(cistern, wide_job, retention):
    settings, data = SYNC | retention, wide_job.parent / "train.csv"
    busy = {"checkpoint.every_steps": 12, "evaluation.every_steps": 20}

    killed = cistern.start_training(wide_job, settings | busy | TINY | roles(2, 2, 1) | ENDLESS, out="killed")
    killed.wait_for(lambda status: status.get("checkpoint") and status["step"] >= 80, "a checkpoint")
    killed.process.signal(signal.SIGKILL)
    killed.wait(-signal.SIGKILL)
    last = step_of(max(killed.folder.glob("checkpoints/*/manifest")).parent)
    settings["train.epochs"] = last // 63 + 2
    resumed = cistern.train(wide_job, settings | TINY | roles(1, 3, 1), "--resume", out="killed")
    assert f"resuming at step {last} " in resumed.log()

    in_memory = cistern.train(wide_job, settings, out="in_memory")
    on_disk = cistern.train(wide_job, settings | busy | TINY, out="on_disk")
    assert servers(in_memory)[0]["hit_rate"] == 1
    assert servers(on_disk)[0]["hit_rate"] < 0.8 and servers(on_disk)[0]["disk_bytes"] > 2**21
    assert all(server["hit_rate"] < 1 for server in servers(resumed))
    for run in (in_memory, on_disk):
        [server], text = servers(run), cistern.run("status", run.folder).out
        share, size, unit = re.search(r"([\d.]+)% from memory, ([\d.]+) (\w+) on disk\n", text).groups()
        assert float(share) == pytest.approx(100 * server["hit_rate"], abs=0.051)
        assert float(size) == pytest.approx(
            server["disk_bytes"] / {"B": 1, "KiB": 2**10, "MiB": 2**20}[unit], abs=0.051
        )
    assert (in_memory.summary()["rows"] < 2100) == bool(retention)

    predictions = in_memory.predictions(data)
    assert len(set(predictions)) > 3000
    for run in (on_disk, resumed):
        assert run.predictions(data) == predictions
        for figure in ("steps", "samples", "rows", "eval"):
            assert run.summary()[figure] == in_memory.summary()[figure]


def test_an_evaluation_of_rows_on_disk_sees_only_its_snapshot(cistern, wide_job):
    settings = {"evaluation.every_steps": 60, "checkpoint.every_steps": 60, "checkpoint.keep": 100}
    run = cistern.train(wide_job, settings | TINY | roles(2, 2, 1) | {"data.eval": str(wide_job.parent / "train.csv")})
    assert run.summary()["samples"] == 8000
    during = run.records("eval")[0]
    again = cistern.run("eval", run.folder, "--step", during["step"], "--set", "cluster.server_memory=1GiB").json()
    assert again == {key: during[key] for key in again}


def test_a_trainer_is_told_why_it_is_slowed(cistern, tmp_path):
    # Each push brings more new rows than the budget holds, and the next is on its way.
    sections = {"tables": {"user": {"dim": 512}}, "data": {"eval": None}}
    job = write_job(tmp_path / "job", users=10**9, train={"batch_size": 250, "ramp_steps": 0}, **sections)
    run = cistern.train(job, TINY | roles(1, 3, 1))
    assert "a server is slowing this trainer down: " in run.result.err
    assert "cluster.server_memory" in run.log().partition("slowing this trainer down: ")[2].splitlines()[0]
    assert run.log().count("too much for a cluster.server_memory of 1") == 1
    assert run.summary()["samples"] == 4000


def test_each_table_has_its_own_size_optimizer_and_columns(cistern, job):
    tables = {
        "user": {"dim": 9, "optimizer": {"type": "ftrl", "lr": 0.5}},
        "item": {"optimizer": {"type": "rowwise_adagrad", "lr": 0.1}},
        "tags": {"dim": 2, "optimizer": {"type": "adamw"}},
    }
    run = cistern.train(job, SYNC | {"tables": tables, "train.epochs": 3, "train.sync_width": 1})
    assert run.summary()["eval"]["auc"] > 0.7
    for change, words in [
        ({"tables.user.dim": 4}, "rows of 9"),
        ({"tables.user.optimizer.type": "sgd"}, "'user' was trained with ftrl"),
        ({"tables.item.optimizer.type": "sgd"}, "'item' was trained with rowwise_adagrad"),
        ({"tables.tags.optimizer.type": "sgd"}, "'tags' was trained with adamw"),
    ]:
        assert words in cistern.train(job, {"tables": tables} | change, "--resume", expect=2).result.err


def test_keys_are_admitted_shared_and_forgotten_as_the_job_says(cistern, tmp_path):
    # Column a has key N in N steps. Column b has keys 1 to 10 once, early, and then only 100.
    a = [key for key in range(1, 11) for _ in range(key)]
    b = [*range(1, 11), *[100] * 45]
    job = write_ids(tmp_path / "job", zip(a, b, strict=True), data=IDS, train={"batch_size": 1})
    for settings, rows in [
        ({}, 10 + 11),
        ({"tables.both.columns": ["a", "b"]}, 11),
        ({"tables.a.admit_after": 4}, 7 + 11),
        ({"tables.b.expire_after": 20}, 10 + 1),
    ]:
        assert cistern.train(job, settings, "--overwrite").summary()["rows"] == rows, settings


def test_expiry_can_be_turned_on_in_a_resume(cistern, tmp_path):
    job = write_ids(tmp_path / "job", [(key, 0) for key in range(60)], data=IDS, train={"batch_size": 1})
    assert cistern.train(job, {"train.max_steps": 50}).summary()["rows"] == 51
    assert cistern.train(job, {"tables.a.expire_after": 8}, "--resume").summary()["rows"] in range(9, 12)


@pytest.mark.long
def test_a_checkpoint_writes_little_after_a_hundredth_of_the_rows_change_also_over_a_resume(cistern, tmp_path):
    keys = random.Random(1).sample(range(10**9), 25_600)
    sections = {"data": IDS, "model": {"embedding_dim": 32}, "train": {"batch_size": 256}}
    job = write_ids(tmp_path / "job", zip(keys, keys, strict=True), **sections)
    seen, written = set(), []
    for step in range(100, 111):
        settings = {"cluster.server_memory": "8MiB", "train.max_steps": step, "checkpoint.keep": 100}
        folder = Path(cistern.train(job, settings, "--resume").summary()["checkpoint"])
        files = {file.st_ino: file.st_size for file in files_under(folder).values()}
        written.append(sum(size for inode, size in files.items() if inode not in seen))
        seen.update(files)
    full, *increments = written
    assert full > 2 * 25_600 * 32 * 12
    assert full / 100 < statistics.median(increments) <= full / 20
