"""Coordinators elect a leader in a real etcd, and the job outlives the leader and etcd's absence."""

import random
import re
import shutil
import signal
import time

import numpy as np
import pytest
from etcd import Etcd, Relay, certify, port_of, reserve_port
from harness import ENDLESS, Cistern, overrides, state_of, step_of, wait_until
from test_failures import go_on, members, settled

import cistern as library

EPOCHS = 8
SAMPLES = EPOCHS * 4000
SYNC = {"train.mode": "sync", "train.epochs": EPOCHS, "checkpoint.every_steps": 40, "evaluation.every_steps": 0}
TTL = ["--etcd-ttl", "3s"]  # For tests that wait for a lease to run out. The others have the default.
SGD = {"type": "sgd", "lr": 1}


@pytest.fixture
def etcd(cistern):
    return Etcd(cistern).start()


@pytest.fixture(scope="module")
def calm(job, tmp_path_factory):
    """What an undisturbed run of SYNC predicts."""
    with Cistern(tmp_path_factory.mktemp("calm")) as commands:
        return commands.train(job, SYNC).predictions(job.parent / "eval.csv")


def says(process, text):
    process.until(lambda: text in process.err, f"it to say {text!r}")


class Cluster:
    """A job whose one trainer is slow, so that a fault comes long before the end."""

    def __init__(self, cistern, job, settings, etcd_flags, *arguments):
        self.cistern, self.job, self.flags = cistern, job, etcd_flags
        self.arguments = [job, *overrides(settings), *arguments]
        self.servers = [self.member("server") for _ in range(settings.get("cluster.servers", 1))]
        self.evaluator = self.member("evaluator")
        self.trainer = self.member("trainer", "--pad-steps", "50ms")

    def member(self, role, *arguments):
        return self.cistern.start(role, *self.flags, "--threads", 1, *arguments)

    def coordinator(self, *arguments, flags=None):
        return self.cistern.start_coordinator(*self.arguments, *(flags or self.flags), *arguments)

    def leader(self, **options):
        run = self.coordinator(**options)
        run.wait_for(lambda status: status.get("checkpoint"), "a checkpoint")
        return run

    def standby(self, leader):
        run = self.coordinator()
        says(run.process, f"standing by for the coordinator at {leader.address()}")
        return run

    def await_takeover(self, run):
        says(run.process, "taking over a running job")
        return go_on(run, 5)

    def finish(self, run):
        """Every member has lasted, and the job has never gone back."""
        assert self.trainer.running()
        self.trainer.signal(signal.SIGTERM)
        self.trainer.wait(143)
        fast = self.member("trainer")
        summary = run.wait().summary()
        assert (summary["samples"], summary["eval"]["samples"]) == (SAMPLES, 1000)
        assert summary["setbacks"]["rollbacks"] == 0
        for member in (*self.servers, self.evaluator, fast):
            member.wait()
        self.cistern.run("checkpoint", "verify", run.folder)
        return summary

    def predictions(self, run):
        return run.predictions(self.job.parent / "eval.csv")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".leaders" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def test_a_standby_finishes_the_job_of_a_killed_leader(cistern, etcd, job):
    settings = SYNC | {"train.mode": "async", "cluster.servers": 2}
    cluster = Cluster(cistern, job, settings, etcd.flags, *TTL, "--overwrite")
    leader = cluster.leader()
    standbys = [cluster.standby(leader) for _ in range(2)]
    status = cistern.run("status", standbys[0].address(), "--json").json()
    assert status["state"] == "standby" and leader.address() in status["detail"]
    first = etcd.leader()
    assert first["pid"] == leader.process.pid and not (leader.folder / "coordinator.state").exists()

    leader.process.signal(signal.SIGKILL)
    leader.wait(-signal.SIGKILL)
    second = wait_until(lambda: (found := etcd.leader()) and found["epoch"] > first["epoch"] and found, "an election")
    heir, spare = sorted(standbys, key=lambda run: run.process.pid != second["pid"])
    cluster.await_takeover(heir)
    assert cistern.run("status", *etcd.flags, "--json").json()["setbacks"]["coordinator_restarts"] == 1
    assert "trainers: 1 now" in cistern.run("scale", "--trainers", 1, env={"CISTERN_ETCD": etcd.url}).out
    report = cistern.run("doctor", *etcd.flags, expect=None).out
    assert re.search(r"^ok +etcd: ", report, re.M) and re.search(rf"^ok +coordinator: .*{heir.address()}", report, re.M)

    cluster.finish(heir)
    assert "has succeeded" in spare.wait().result.err
    assert sorted(etcd.entries()) == ["id", "last-leader", "result"]
    before = contents(heir.folder)
    assert "has succeeded" in cluster.coordinator().wait().result.err
    assert contents(heir.folder) == before


def test_a_frozen_leader_wakes_and_changes_nothing(cistern, etcd, job, calm):
    cluster = Cluster(cistern, job, SYNC, etcd.flags, *TTL)
    leader = cluster.leader()
    standby = cluster.standby(leader)
    leader.process.signal(signal.SIGSTOP)
    cluster.await_takeover(standby)
    assert cluster.finish(standby)["setbacks"]["coordinator_restarts"] == 1

    assert state_of(leader.process.pid) == "T"
    files, keys = contents(leader.folder), etcd.entries()
    leader.process.signal(signal.SIGCONT)
    assert "leads no more" in leader.wait(1).result.err
    assert (contents(leader.folder), etcd.entries()) == (files, keys)
    assert cluster.predictions(standby) == calm


def test_a_leader_that_is_cut_off_from_etcd_alone_is_replaced(cistern, etcd, job, calm):
    with Relay(etcd) as relay:
        cluster = Cluster(cistern, job, SYNC, etcd.flags, *TTL)
        leader = cluster.leader(flags=["--etcd", relay.url])
        standby = cluster.standby(leader)
        relay.is_cut = True
        assert "has taken over" in leader.wait(1).result.err
        assert relay.swallowed
    cluster.await_takeover(standby)
    assert f"following the coordinator at {standby.address()}" in cluster.servers[0].err
    cluster.finish(standby)
    assert cluster.predictions(standby) == calm


@pytest.mark.long
def test_a_leader_without_etcd_trains_on_but_holds_changes_and_takes_its_lease_again(cistern, etcd, job, calm):
    with Relay(etcd) as relay:
        cluster = Cluster(cistern, job, SYNC, etcd.flags, *TTL)
        leader = cluster.leader(flags=["--etcd", relay.url])
        epoch = etcd.leader()["epoch"]
        relay.is_cut = True
        wait_until(lambda: not etcd.leader(), "the lease to run out")
        go_on(leader, 10)

        state = etcd.entries()["state"]
        cluster.servers.append(cistern.start_member("server", leader.address()))
        says(leader.process, "waits until etcd has taken a change")
        assert etcd.entries()["state"] == state
        relay.is_cut = False
        settled(leader, 2)
        assert etcd.leader()["epoch"] > epoch and etcd.leader()["pid"] == leader.process.pid
        assert cluster.finish(leader)["setbacks"]["coordinator_restarts"] == 0
    assert cluster.predictions(leader) == calm


def test_a_rolling_restart_hands_over_and_an_interrupt_stops_the_job(cistern, etcd, job):
    # No lease runs out within the tests' patience, so only a handover can move the job.
    cluster = Cluster(cistern, job, SYNC | ENDLESS, etcd.flags, "--etcd-ttl", "2m")
    leader = cluster.leader()
    idle = cluster.standby(leader)
    idle.process.signal(signal.SIGTERM)
    idle.wait(143)
    for _ in range(2):
        leader.process.signal(signal.SIGTERM)
        heir = cluster.coordinator()
        assert "handing the job over" in leader.wait(143).result.err
        assert not (leader.folder / "summary.json").exists()
        step = cluster.await_takeover(leader := heir)["step"]

    standby = cluster.standby(leader)
    leader.process.signal(signal.SIGINT)
    summary = leader.wait(130).summary()
    assert summary["status"] == "stopped" and summary["steps"] >= step
    assert "was stopped" in standby.wait(130).result.err
    for member in (*cluster.servers, cluster.trainer, cluster.evaluator):
        member.wait()
    assert "--resume goes on" in cluster.coordinator().wait(130).result.err

    resumed = cluster.coordinator("--resume")
    says(resumed.process, f"resuming at step {summary['steps']} from {resumed.folder}/checkpoints/")
    cluster.member("server")
    cluster.member("trainer", "--pad-steps", "50ms")
    assert go_on(resumed, 5)["step"] > summary["steps"]


def test_a_client_follows_the_leader_over_tls_and_the_last_coordinator_checkpoints(cistern, monkeypatch):
    etcd = Etcd(cistern, tls=True).start()
    with reserve_port() as vacant:
        urls = f"https://127.0.0.1:{port_of(vacant)},{etcd.url}"
        flags = ["--etcd", urls, *etcd.flags[2:], "--etcd-prefix", "team/tables"]
        for flag, value in zip(flags[::2], flags[1::2], strict=True):
            monkeypatch.setenv("CISTERN" + flag[1:].replace("-", "_").upper(), str(value))
        server = cistern.start("server", *flags, "--threads", 1)
        leader = cistern.start_coordinator(*flags, *TTL)
        with library.connect(connect_timeout=120) as client:
            table = client.table("counts", dim=1, optimizer=SGD, init="zeros")
            table.push(np.arange(8), -np.ones((8, 1), np.float32)).result()
            standby = cistern.start_coordinator(*flags, *TTL)
            says(standby.process, "standing by")
            leader.process.signal(signal.SIGKILL)
            later = client.table("later", dim=1, optimizer=SGD, init="zeros")  # Only a leader can grant it.
            assert etcd.leader("team/tables")["pid"] == standby.process.pid
            for each in (table, later):
                each.push(np.arange(8), -np.ones((8, 1), np.float32)).result()
            assert (table.pull(np.arange(8)) == 2).all() and (later.pull(np.arange(8)) == 1).all()
        standby.process.signal(signal.SIGTERM)
        assert "no standby to take over" in standby.wait(143).result.err
        assert standby.summary()["rows"] == 16 and list((standby.folder / "checkpoints").glob("step-*"))
        server.wait()

    stranger = certify(cistern.folder, "stranger")
    forged = certify(cistern.folder, "forged", stranger)
    ca, cert = etcd.flags[2:4], etcd.flags[4:]
    attempts = {
        "--etcd-ca must be the authority": [etcd.url, "--etcd-ca", stranger[0], *cert],
        "may want --etcd-cert": [etcd.url, *ca],
        "must have signed --etcd-cert": [etcd.url, *ca, "--etcd-cert", forged[0], "--etcd-key", forged[1]],
        "must be a matching pair": [etcd.url, *ca, *cert[:2], "--etcd-key", forged[1]],
        "write https://": [etcd.url.replace("https", "http")],
    }
    keys = etcd.entries()
    refused = {
        cause: cistern.start_coordinator("--etcd", *words, out="refused").process for cause, words in attempts.items()
    }
    for cause, process in refused.items():
        says(process, cause)
        assert f"127.0.0.1:{etcd.port}" in process.err
    assert etcd.entries() == keys == {}


def test_a_drop_outlasts_a_service_that_is_stopped_while_it_has_no_servers(cistern, etcd):
    def start():
        settings = {"checkpoint.every": "0s", "cluster.member_timeout": "2s"}
        run = cistern.start_coordinator(*etcd.flags, "--resume", *overrides(settings))
        says(run.process, "listening on")
        return run

    def serve(run):
        server = cistern.start("server", *etcd.flags, "--threads", 1)
        run.wait_for_members("server", 1, "serving")
        return server

    def stop(run):
        run.process.signal(signal.SIGINT)
        run.wait(130)

    serve(run := start())
    cistern.run("tables", "create", "dropped", "--dim", 1, *etcd.flags)
    stop(run)
    assert "state" not in etcd.entries()

    server = serve(run := start())
    cistern.run("tables", "drop", "dropped", *etcd.flags)
    cistern.run("tables", "create", "new", "--dim", 1, *etcd.flags)
    server.signal(signal.SIGKILL)
    run.wait_for(lambda status: status["state"] == "waiting", "the server to be given up")
    stop(run)
    assert {"state", "result"} <= set(etcd.entries())

    serve(start())
    assert [table["name"] for table in cistern.run("tables", "list", "--json", *etcd.flags).json()] == ["new"]


def test_two_jobs_share_neither_a_folder_nor_a_prefix(cistern, etcd, job):
    flags = [*etcd.flags, "--etcd-ttl", "2s"]
    first = cistern.start_coordinator(job, *etcd.flags)
    says(first.process, "elected")
    wait_until(lambda: "state" in etcd.entries(), "its state")
    files = contents(first.folder)
    alone = cistern.start_coordinator(out="alone")
    alone.address()
    refusals = [
        ("another job is writing", cistern.start_coordinator(job, "--resume")),
        ("another job is writing", cistern.start_training(job, {}, "--overwrite")),
        ("another job is writing", cistern.start_coordinator(job, *flags, "--etcd-prefix", "other")),
        ("another job is writing", cistern.start_coordinator(*flags, "--etcd-prefix", "third", out="alone")),
        ("in another run folder", cistern.start_coordinator(job, *flags, out="elsewhere")),
        ("A standby needs its leader's job file", cistern.start_coordinator(job, *flags, "--set", "train.seed=7")),
    ]
    for cause, run in refusals:
        assert cause in run.wait(2).result.err
    files.pop(first.folder / "train.log")
    assert files.items() <= contents(first.folder).items()
    assert etcd.leader()["pid"] == first.process.pid


def test_a_standby_ends_with_a_job_that_fails(cistern, etcd, job):
    cluster = Cluster(cistern, job, SYNC | {"checkpoint.every_steps": 0}, etcd.flags, "--resume")
    leader = cluster.coordinator()
    go_on(leader, 2)
    standby = cluster.standby(leader)
    checkpoints = leader.folder / "checkpoints"
    shutil.rmtree(checkpoints, ignore_errors=True)
    checkpoints.write_text("in the way")
    leader.process.signal(signal.SIGINT)
    assert leader.wait(1).summary()["status"] == "failed"
    assert "has failed" in standby.wait(1).result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("server --etcd 127.0.0.1:2379", "is not a URL of etcd"),
        ("server --etcd http://127.0.0.1:1,", "is not a URL of etcd"),
        ("status --etcd http://127.0.0.1:1 --etcd-prefix a*b", "--etcd-prefix must be"),
        ("trainer --etcd https://127.0.0.1:1 --etcd-ca absent.pem", "cannot open --etcd-ca absent.pem"),
        ("trainer --etcd http://127.0.0.1:1 --etcd-ca /dev/null", "would not use TLS"),
        ("evaluator --etcd https://127.0.0.1:1 --etcd-cert /dev/null", "needs both"),
        ("coordinator --out run --etcd-prefix job", "need --etcd"),
        ("coordinator --out run --etcd http://127.0.0.1:1 --etcd-ttl 1s", "--etcd-ttl must be"),
        ("server --coordinator etcd:http://127.0.0.1:1?prefx=a", "is no setting of etcd"),
        ("status", "--etcd URL is required"),
    ],
)
def test_bad_options_are_named(cistern, words, cause):
    assert cause in cistern.run(*words.split(), expect=2).err


@pytest.mark.long
def test_roles_say_what_they_miss_and_start_before_etcd(cistern, job):
    etcd = Etcd(cistern)
    cluster = Cluster(cistern, job, SYNC, etcd.flags)
    lost = cistern.start("server", *etcd.flags, "--etcd-prefix", "typo")
    run = cluster.coordinator()
    for process in (run.process, *cluster.servers, cluster.trainer, cluster.evaluator):
        says(process, f"etcd at {etcd.url} cannot be used")
    assert "check that etcd runs" in cistern.run("status", *etcd.flags, expect=1).err
    etcd.start()
    go_on(run, 5)
    says(lost, f"no coordinator leads in etcd at {etcd.url} under 'typo'")
    cluster.finish(run)


@pytest.mark.long
@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_a_minute_without_etcd_loses_no_work(cistern, etcd, job, outage):
    settings = SYNC | ENDLESS | {"checkpoint.every_steps": 200}
    cluster = Cluster(cistern, job, settings, etcd.flags)
    leader = cluster.leader()
    standby = cluster.standby(leader)
    etcd.process.signal(signal.SIGKILL if outage == "killed" else signal.SIGSTOP)
    began, before = time.monotonic(), leader.status()
    says(leader.process, "goes on without it")
    while time.monotonic() < began + 60:
        time.sleep(5)
        go_on(leader, 5)
    leader.wait_for(lambda status: status["checkpoint"] != before["checkpoint"], "a checkpoint without etcd")

    if outage == "killed":
        etcd.start()
    else:
        etcd.process.signal(signal.SIGCONT)
    says(leader.process, "etcd answers again")
    go_on(leader, 200)
    assert etcd.leader()["pid"] == leader.process.pid and standby.process.running()
    assert not members(leader.status(), "trainer", "lost")
    leader.process.signal(signal.SIGINT)
    summary = leader.wait(130).summary()
    standby.wait(130)
    assert not any(summary["setbacks"].values()) and summary["samples"] == 32 * summary["steps"]
    undisturbed = cistern.train(job, settings | {"train.max_steps": summary["steps"]}, out="calm")
    assert cluster.predictions(leader) == cluster.predictions(undisturbed)


@pytest.mark.long
def test_a_job_that_ends_without_etcd_is_not_trained_again(cistern, etcd, job):
    cluster = Cluster(cistern, job, SYNC, etcd.flags, *TTL, "--resume")
    leader = cluster.leader()
    standby = cluster.standby(leader)
    cluster.trainer.signal(signal.SIGTERM)
    cluster.trainer.wait(143)
    etcd.kill()
    cistern.start_member("trainer", leader.address())
    assert "leaving without telling etcd" in leader.wait().result.err
    summary = leader.summary()
    assert summary["samples"] == SAMPLES
    etcd.start()
    assert "has succeeded" in standby.wait().result.err
    assert standby.summary() == summary and "result" in etcd.entries()


@pytest.mark.long
def test_one_of_three_members_of_etcd_may_freeze(cistern, job, calm):
    trio = [Etcd(cistern, f"etcd-{number}") for number in range(3)]
    for member in trio:
        member.launch(trio)
    for member in trio:
        member.wait_until_ready()
    cluster = Cluster(cistern, job, SYNC, ["--etcd", ",".join(member.url for member in trio)])
    leader = cluster.leader()
    standby = cluster.standby(leader)
    trio[0].process.signal(signal.SIGSTOP)
    leader.process.signal(signal.SIGTERM)
    assert "handing the job over" in leader.wait(143).result.err
    cluster.await_takeover(standby)
    cluster.finish(standby)
    assert state_of(trio[0].process.pid) == "T"
    assert cluster.predictions(standby) == calm


@pytest.mark.long
@pytest.mark.parametrize("gap", [0, 0.1, 0.3])
def test_terminating_every_coordinator_stops_the_job_with_a_checkpoint(cistern, etcd, job, gap):
    cluster = Cluster(cistern, job, SYNC | {"checkpoint.every_steps": 0}, etcd.flags, *TTL)
    leader = cluster.coordinator()
    step = go_on(leader, 5)["step"]
    standby = cluster.standby(leader)
    leader.process.signal(signal.SIGTERM)
    time.sleep(gap)  # The signal finds the standby before it offers, as the heir, or as the leader.
    standby.process.signal(signal.SIGTERM)
    standby.wait(143)
    summary = leader.wait(143).summary()
    assert summary["status"] == "stopped" and summary["steps"] >= step
    assert summary["steps"] in map(step_of, leader.folder.glob("checkpoints/step-*"))


@pytest.mark.long
def test_a_state_beyond_the_size_of_a_request_is_handed_over(cistern, etcd):
    draw = random.Random(1)
    names = [draw.randbytes(250).hex() for _ in range(8000)]
    leader = cistern.start_coordinator(*etcd.flags)
    cistern.start("server", *etcd.flags, "--threads", 1)
    with library.connect(f"etcd:{etcd.url}", connect_timeout=120) as client:
        client.declare(library.TensorSpec(name, shape=(1,), optimizer=SGD) for name in names)
    parts = [entry["value"] for key, entry in etcd.entries().items() if key.startswith("parts/")]
    assert sum(map(len, parts)) * 3 / 4 > 1.5 * 2**20
    standby = cistern.start_coordinator(*etcd.flags)
    leader.process.signal(signal.SIGTERM)
    says(standby.process, "taking over a running job")
    with library.connect(f"etcd:{etcd.url}", connect_timeout=120) as client:
        assert sorted(client.declared()) == sorted(names)
