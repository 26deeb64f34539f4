"""Members die, freeze, join and leave, and the job comes out as if nothing had happened."""

import os
import signal
import time

import pytest
from footprint import thread_files
from harness import ENDLESS, overrides, roles, step_of, write_job

ROWS, BATCHES = 4000, 125
STEADY = {
    "model.dropout": 0.2,
    "model.batch_norm": True,
    "evaluation.every_steps": 400,
    "checkpoint.every_steps": 300,
    "cluster.member_timeout": "4s",
}


def members(status, role, *states):
    return [member for member in status["members"] if member["role"] == role and member["state"] in states]


def go_on(run, steps=40):
    """Waits until the job has trained a little more."""
    start = run.wait_for(lambda status: status["state"] == "training", "training")["step"]
    return run.wait_for(lambda status: status["state"] == "training" and status["step"] >= start + steps, "progress")


def settled(run, servers):
    """The servers, once so many hold all shards and none is on its way."""

    def holds(status):
        present = members(status, "server", "serving", "standby", "leaving", "starting")
        serving = [server for server in present if server["state"] == "serving" and server["shards"]]
        return status["state"] == "training" and not status["moves_left"] and len(present) == len(serving) == servers

    return members(run.wait_for(holds, f"{servers} servers in place"), "server", "serving")


def kill(run, member):
    os.kill(member["pid"], signal.SIGKILL)
    run.wait_for(
        lambda status: member["pid"] in [m["pid"] for m in members(status, member["role"], "lost")], "the loss"
    )


def put_through_everything(cistern, job, mode, replicas):
    """Returns the run, stopped by SIGINT after every fault has fired."""
    settings = STEADY | ENDLESS | roles(replicas, 1, 2) | {"train.mode": mode, "cluster.replicas": replicas}
    run = cistern.start_training(job, settings)
    go_on(run)

    assert "3 more are being started" in cistern.run("scale", run.folder, "--trainers", 4, "--servers", 3).out
    run.wait_for(
        lambda status: sum(m["batches"] > 0 for m in members(status, "trainer", "working", "idle")) == 4, "all 4"
    )
    servers = settled(run, 3)
    assert sorted(server["shards"] + server["backups"] for server in servers)[0] >= 64 * replicas // 3

    kill(run, members(go_on(run), "trainer", "working", "idle")[0])
    kill(run, members(go_on(run), "evaluator", "working", "idle")[0])

    sleeper = members(run.wait_for(lambda status: members(status, "trainer", "working"), "work"), "trainer", "working")[
        0
    ]
    os.kill(sleeper["pid"], signal.SIGSTOP)
    run.wait_for(lambda status: sleeper["pid"] in [m["pid"] for m in members(status, "trainer", "lost")], "its expiry")
    go_on(run)
    os.kill(sleeper["pid"], signal.SIGCONT)

    run.wait_for(lambda status: status["checkpoint"], "a checkpoint")
    kill(run, settled(run, 3)[0])
    setbacks = go_on(run)["setbacks"]
    assert (setbacks["failovers"] > 0, setbacks["rollbacks"] > 0) == (replicas > 1, replicas == 1)
    assert ("take over" if replicas > 1 else "so the job goes back") in run.log()

    settled(run, 3)
    os.kill(run.status()["coordinator"]["pid"], signal.SIGKILL)
    run.wait_for(lambda status: status.get("setbacks", {}).get("coordinator_restarts") == 1, "the next coordinator")
    assert go_on(run)["setbacks"] == setbacks | {"coordinator_restarts": 1}

    run.wait_for_members("trainer", 4, "working", "idle")
    assert "1 will drain" in cistern.run("scale", run.folder, "--trainers", 2, "--servers", 2).out
    assert [server["shards"] for server in settled(run, 2)] == [32, 32]
    run.wait_for_members("trainer", 2, "working", "idle", "leaving")
    go_on(run)
    run.process.signal(signal.SIGINT)
    return run.wait(130)


@pytest.mark.parametrize("replicas", [1, 2])
def test_sync_ends_with_the_bits_of_an_undisturbed_run(cistern, job, replicas):
    run = put_through_everything(cistern, job, "sync", replicas)
    steps = step_of(run.summary()["checkpoint"])
    settings = STEADY | ENDLESS | {"train.mode": "sync", "train.max_steps": steps, "evaluation.every_steps": 0}
    calm = cistern.train(job, settings, out="calm")
    predictions = calm.predictions(job.parent / "train.csv")
    assert len(set(predictions)) > 1000
    assert run.predictions(job.parent / "train.csv") == predictions


@pytest.mark.parametrize("replicas", [pytest.param(1, marks=pytest.mark.long), 2])
def test_async_trains_each_example_once(cistern, job, replicas):
    epochs = put_through_everything(cistern, job, "async", replicas).summary()["steps"] // BATCHES + 2
    summary = cistern.train(job, STEADY | {"train.epochs": epochs}, "--resume").summary()
    assert (summary["steps"], summary["samples"]) == (epochs * BATCHES, epochs * ROWS)


def test_rows_on_disk_move_and_fail_over(cistern):
    job = write_job(cistern.folder, users=3000, tables={"user": {"dim": 128}}, train={"batch_size": 64})
    settings = ENDLESS | {"train.mode": "sync", "evaluation.every_steps": 0}
    run = cistern.start_training(
        job, settings | roles(2, 2, 1) | {"cluster.replicas": 2, "cluster.server_memory": "1MiB"}
    )
    run.wait_for(lambda status: sum(m["hit_rate"] < 0.9 for m in members(status, "server", "serving")) == 2, "misses")
    cistern.run("scale", run.folder, "--servers", 3)
    kill(run, settled(run, 3)[0])
    settled(run, 3)
    assert go_on(run, 8)["setbacks"]["rollbacks"] == 0
    run.process.signal(signal.SIGINT)
    calm = cistern.train(job, settings | {"train.max_steps": run.wait(130).summary()["steps"]}, out="calm")
    assert run.predictions(job.parent / "train.csv") == calm.predictions(job.parent / "train.csv")


def test_a_job_without_a_checkpoint_goes_back_to_its_start(cistern, job):
    run = cistern.start_training(job, ENDLESS | {"evaluation.every_steps": 0})
    kill(run, members(go_on(run), "server", "serving")[0])
    assert go_on(run)["setbacks"]["steps_repeated"] >= 40
    assert "to its start" in run.log()


def test_going_back_passes_over_a_damaged_checkpoint(cistern, job):
    run = cistern.start_training(job, ENDLESS | {"evaluation.every_steps": 0, "checkpoint.every_steps": 100})
    run.wait_for(lambda _: len(list(run.folder.glob("checkpoints/*/manifest"))) >= 2, "two checkpoints")
    cistern.run("scale", run.folder, "--trainers", 0)
    run.wait_for(lambda status: "a trainer" in status["detail"], "the pause")
    folder = run.folder / "checkpoints"
    run.process.until(lambda: all(time.sleep(0.1) or not list(folder.glob("*/UNFINISHED")) for _ in range(10)), "rest")
    newest = max(folder.glob("step-*"))
    [victim] = newest.glob("server-0/MANIFEST-*")
    victim.write_bytes(victim.read_bytes()[:-1])

    kill(run, members(run.status(), "server", "serving")[0])
    cistern.run("scale", run.folder, "--trainers", 1)
    assert go_on(run)["setbacks"]["rollbacks"] == 2
    assert (folder / f"damaged-{newest.name}").exists()


def test_repeated_steps_are_counted_across_coordinators(cistern, job):
    def after_killing(victims, **wanted):
        for pid in [pid for role in victims for pid in run.pids(role)]:
            os.kill(pid, signal.SIGKILL)
        run.wait_for(lambda status: wanted.items() <= status.get("setbacks", {}).items(), wanted)
        return go_on(run)["setbacks"]

    run = cistern.start_training(job, ENDLESS | {"cluster.servers": 1, "cluster.member_timeout": "2s"})
    run.wait_for(lambda status: status["step"] > 0 and run.records("train"), "a record")
    recorded = run.records("train")[-1]["step"]
    setbacks = after_killing(["coordinator", "server"], coordinator_restarts=1, rollbacks=1)
    assert setbacks["steps_repeated"] >= recorded > 0
    assert after_killing(["coordinator"], coordinator_restarts=2) == setbacks | {"coordinator_restarts": 2}


def test_an_outage_of_many_servers_does_not_fail_the_job(cistern, job):
    run = cistern.start_training(job, ENDLESS | {"cluster.servers": 6, "cluster.member_timeout": "2s"})
    for server in settled(run, 6)[1:]:
        os.kill(server["pid"], signal.SIGSTOP)
        time.sleep(0.3)
    run.wait_for(lambda status: len(members(status, "server", "lost")) == 5, "their expiry")
    assert go_on(run)["setbacks"]["rollbacks"] == 1


@pytest.mark.long
def test_the_launcher_replaces_a_trainer_that_stays_frozen(cistern, job):
    run = cistern.start_training(job, ENDLESS | {"cluster.member_timeout": "2s"})
    go_on(run)
    os.kill(run.pids("trainer")[0], signal.SIGSTOP)
    run.wait_for_members("trainer", 1, "lost")
    go_on(run)


def test_data_that_a_newcomer_cannot_read_fails_only_it(cistern):
    job = write_job(cistern.folder)
    run = cistern.start_coordinator(job, *overrides(ENDLESS | {"cluster.member_timeout": "1h"}))
    _, veteran = (cistern.start_member(role, run.address()) for role in ("server", "trainer"))
    run.wait_for(
        lambda status: status["step"] > 40 and members(status, "trainer", "working", "idle")[0]["batches"], "work"
    )
    veteran.signal(signal.SIGSTOP)
    veteran.until(lambda: all("(stopped)" in text for text in thread_files(veteran.pid, "status")), "it stands still")
    (cistern.folder / "train.csv").rename(cistern.folder / "away.csv")
    assert "train.csv" in cistern.start_member("trainer", run.address()).wait(2).err
    (cistern.folder / "away.csv").rename(cistern.folder / "train.csv")
    veteran.signal(signal.SIGCONT)
    go_on(run)


def test_a_job_that_its_data_fails_keeps_what_it_learned(cistern):
    run = cistern.start_training(write_job(cistern.folder), ENDLESS | {"evaluation.every_steps": 0})
    step = go_on(run)["step"]
    (cistern.folder / "train.csv").write_text("label\n")
    summary = run.wait(2).summary()
    assert summary["status"] == "failed" and "train.csv" in summary["reason"]
    assert step_of(summary["checkpoint"]) >= step


def test_a_job_with_no_trainer_waits_and_says_so(cistern, job):
    run = cistern.start_training(job, ENDLESS)
    assert go_on(run)["wanted"]["trainers"] >= 1
    cistern.run("scale", run.folder, "--trainers", 0)
    status = run.wait_for(lambda status: "waiting for a trainer" in status["detail"], "the complaint")
    assert (status["limited_by"], status["wanted"]["trainers"]) == ("trainers", 1)
    cistern.run("scale", run.folder, "--trainers", 1)
    go_on(run)


def test_scale_refuses_what_cannot_be(cistern, job, trained):
    assert "no job is running" in cistern.run("scale", trained.folder, "--trainers", 2, expect=2).err
    run = cistern.start_training(job, ENDLESS | {"cluster.servers": 2, "cluster.replicas": 2})
    go_on(run)
    assert "--trainers" in cistern.run("scale", run.folder, expect=2).err
    for servers in (1, 65):
        assert "2 to 64 servers" in cistern.run("scale", run.folder, "--servers", servers, expect=2).err
    go_on(run)


def test_an_idle_trainer_takes_a_stragglers_last_batches(cistern, job):
    # The straggler is never given up, so only the move of its lease can end the job.
    run = cistern.start_coordinator(job, "--set", "train.epochs=40", "--set", "cluster.member_timeout=1h")
    for role in ("server", "evaluator"):
        cistern.start_member(role, run.address())
    straggler = cistern.start_member("trainer", run.address())
    run.wait_for_step(20)
    straggler.signal(signal.SIGSTOP)
    assert run.status()["step"] < 39 * BATCHES
    cistern.start_member("trainer", run.address())
    assert run.wait().summary()["samples"] == 40 * ROWS
    assert "which is idle" in run.log()


def test_roles_started_by_hand_outlive_their_coordinator_and_a_server(cistern, job):
    settings = ["--set", "train.epochs=0", "--set", f"train.max_steps={10**9}"]
    first = cistern.start_coordinator(job, *settings)
    address = first.address()
    old, trainer = (cistern.start_member(role, address) for role in ("server", "trainer"))
    step = go_on(first)["step"]
    assert "1 more must be started" in cistern.run("scale", address, "--servers", 2).out

    first.process.signal(signal.SIGKILL)
    first.wait(-signal.SIGKILL)
    run = cistern.start_coordinator(job, *settings, "--resume", listen=address)
    assert go_on(run)["step"] > step

    cistern.start_member("server", address)
    assert [server["shards"] for server in settled(run, 2)] == [32, 32]
    old.signal(signal.SIGTERM)
    old.wait(128 + signal.SIGTERM)
    assert settled(run, 1)[0]["shards"] == 64
    assert go_on(run)["setbacks"] == {"failovers": 0, "rollbacks": 0, "steps_repeated": 0, "coordinator_restarts": 1}
    assert trainer.running()
