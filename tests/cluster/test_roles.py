"""Jobs whose roles are started one by one."""

import re
import signal
import socket

import pytest
from footprint import files_under
from harness import ENDLESS, overrides


def test_roles_may_start_before_their_coordinator(cistern, job):
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reservation.getsockname()[1]}"
        members = [cistern.start_member(role, address) for role in ("trainer", "evaluator")]
        members.append(cistern.start_member("server", address, "--advertise", "localhost", "--data-dir", "disk"))
        for member in members:
            member.until(lambda member=member: f"waiting for the coordinator at {address}" in member.err, "it to wait")
        summary = cistern.start_coordinator(job, listen=address).wait().summary()
    assert (summary["samples"], summary["eval"]["samples"]) == (4000, 1000)
    assert [member["address"].split(":")[0] for member in summary["members"] if "address" in member] == ["localhost"]
    for member in members:
        member.wait()
    assert not list((cistern.folder / "disk").iterdir())


def test_a_job_says_whom_it_waits_for_and_trainers_come_and_go(cistern, job):
    run = cistern.start_coordinator(job, *overrides(ENDLESS))
    run.wait_for(lambda status: "server" in status.get("detail", ""), "it to ask for a server")
    server = cistern.start_member("server", run.address())
    step = 0
    for _ in range(2):
        run.wait_for(lambda status: "trainer" in status["detail"], "it to ask for a trainer")
        trainer = cistern.start_member("trainer", run.address())
        step = run.wait_for_step(run.wait_for_step(0)["step"] + 20)["step"]
        trainer.signal(signal.SIGTERM)
        trainer.wait(128 + signal.SIGTERM)
    run.process.signal(signal.SIGINT)
    assert run.wait(128 + signal.SIGINT).summary()["steps"] >= step
    server.wait()


def test_the_mark_that_a_killed_coordinator_left_for_a_server_is_removed(cistern):
    mark = cistern.folder / "run/checkpoints/.server-0000000000000001"
    mark.parent.mkdir(parents=True)
    mark.touch()
    cistern.start_coordinator().address()
    assert not mark.exists()


def test_a_job_with_no_evaluator_ends_unscored(cistern, job):
    summary = cistern.train(job, {"cluster.evaluators": 0}).summary()
    assert (summary["samples"], summary["eval"]) == (4000, None)


def test_a_port_that_is_taken_is_named(cistern):
    first = cistern.start_coordinator(out="first")
    second = cistern.start_coordinator(out="second", listen=first.address())
    assert f"cannot listen on {first.address()}" in second.wait(1).result.err


@pytest.mark.parametrize("option", ["--resume", "--overwrite"])
def test_a_port_that_is_taken_leaves_the_run_folder_as_it_was(cistern, job, option):
    def files():
        return {path: path.read_bytes() for path in files_under(cistern.folder / "run")}

    cistern.run("train", job, "--out", "run", "--set", "train.max_steps=2")
    before = files()
    assert {"manifest", "summary.json"} <= {path.name for path in before}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = cistern.run("coordinator", job, "--out", "run", "--listen", address, option, expect=1)
    assert f"cannot listen on {address}" in result.err
    assert files() == before


def test_a_server_that_is_stopped_without_its_coordinator_says_why_it_stays(cistern):
    run = cistern.start_coordinator()
    server = cistern.start_member("server", run.address())
    run.wait_for_members("server", 1, "serving")
    run.process.signal(signal.SIGKILL)
    run.wait(None)
    server.signal(signal.SIGINT)
    server.until(lambda: "a second signal stops it" in server.err, "it to say that it is leaving")
    server.until(lambda: "waiting for the coordinator" in server.err, "it to say whom it waits for")
    server.signal(signal.SIGINT)
    server.wait(128 + signal.SIGINT)


def test_a_member_of_another_job_is_refused_by_name_on_both_sides(cistern, job):
    first = cistern.start_coordinator(job, "--set", "name=monday", out="first")
    address = first.address()
    for role, status in (("server", 1), ("trainer", 2)):
        refusal = f"it was started for the job 'sunday', and the coordinator at {address} leads the job 'monday'"
        stray = cistern.start_member(role, address, "--job", "sunday")
        assert refusal in stray.wait(status).err
        assert re.search(rf"the {role} \(pid {stray.pid} on .*{re.escape(refusal)}", first.process.err)

    server = cistern.start_member("server", address, "--job", "monday")
    first.wait_for_members("server", 1, "serving")
    first.process.signal(signal.SIGKILL)
    first.wait(None)
    second = cistern.start_coordinator(job, "--set", "name=tuesday", out="second", listen=address)
    refusal = f"run of the job 'monday', and the coordinator at {address} now leads a new run of the job 'tuesday'"
    assert refusal in server.wait(1).err
    assert second.process.err.count(refusal) == 1
    assert second.status()["members"] == []


@pytest.mark.parametrize("advertise", ["0.0.0.0", "fd00::7", "node:0", "node:port", "a b"])
def test_an_advertised_address_that_cannot_be_dialled_is_refused_at_once(cistern, advertise):
    assert (
        f"--advertise '{advertise}'"
        in cistern.start_member("server", "127.0.0.1:1", "--advertise", advertise).wait(2).err
    )
