"""Each batch is applied once on each server. tests/trainer/client/programs/counting_client.cc does the counting."""

import signal

import pytest
from harness import BINARY, write_job

COUNTER = BINARY.with_name("counting_client")
GROUP = 32  # The keys of one batch.
STEPS = 512


def start_counter(cistern, run, task, fault="none"):
    return cistern.start(run.address(), task, fault, binary=COUNTER)


def report_of(counter):
    words = counter.wait().out.split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def read_counts(cistern, run):
    """For each batch, the counts of its own keys; and those of the keys that all batches push."""
    lines = start_counter(cistern, run, "read").wait().out.splitlines()
    *batches, common = [[float(word) for word in line.split()] for line in lines]
    return batches, common


def exactly_once(steps):
    return [[1] * GROUP] * steps, [steps] * GROUP


def start_servers(cistern, run, count):
    return [cistern.start_member("server", run.address()) for _ in range(count)]


@pytest.fixture
def run(cistern):
    """A job with no trainer yet. Having no evaluator either, it stays up when its data is through."""
    job = write_job(cistern.folder, train_rows=STEPS * 16, train={"epochs": 2})
    run = cistern.start_coordinator(job, "--servers", 2, "--member-timeout", "5s")
    start_servers(cistern, run, 2)
    return run


def check_whole(cistern, run):
    run.wait_for(lambda status: status["state"] == "evaluating", "the end of the data")
    assert read_counts(cistern, run) == exactly_once(STEPS)
    cistern.start_member("evaluator", run.address())
    summary = run.wait().summary()
    assert (summary["steps"], summary["samples"]) == (STEPS, STEPS * 32)


def test_every_push_is_sent_twice(cistern, run):
    report = report_of(start_counter(cistern, run, "train", "twice"))
    assert report["pushed"] == STEPS
    assert report["known"] >= STEPS / 2
    assert report["doubled"] >= 2 * (STEPS + report["known"])
    check_whole(cistern, run)


def test_a_trainer_dies_between_two_servers(cistern, run):
    start_counter(cistern, run, "train", "cut").wait(-signal.SIGKILL)
    batches, common = read_counts(cistern, run)
    [torn] = [counts for counts in batches if counts != [1] * GROUP]
    assert set(torn) == {0, 1}
    assert set(common) == {len(batches) - 1, len(batches)}

    successors = [start_counter(cistern, run, "train", fault) for fault in ("none", "twice")]
    assert sum(report_of(counter).get("pushed", 0) for counter in successors) >= STEPS - len(batches) + 1
    run.wait_for_members("trainer", 1, "lost")
    check_whole(cistern, run)


def test_the_services_hold_tables_with_no_job_and_keep_them_over_a_stop(cistern):
    run = cistern.start_coordinator("--servers", 2)
    servers = start_servers(cistern, run, 2)
    report = report_of(start_counter(cistern, run, "stream", "twice"))
    assert report["known"] == report["pushed"] == 50
    assert read_counts(cistern, run) == exactly_once(50)
    assert run.status()["state"] == "serving"
    assert "has no job" in cistern.start_member("trainer", run.address()).wait(1).err

    run.process.signal(signal.SIGTERM)
    assert run.wait(128 + signal.SIGTERM).summary()["status"] == "stopped"
    for server in servers:
        server.wait()

    run = cistern.start_coordinator("--servers", 3, "--resume")
    start_servers(cistern, run, 3)
    assert read_counts(cistern, run) == exactly_once(50)
    report_of(start_counter(cistern, run, "stream"))
    assert read_counts(cistern, run) == ([[2] * GROUP] * 50, [100] * GROUP)
