"""However a job ends, its exit status is true. `wait` checks each time that no process is left."""

import contextlib
import os
import signal
import sys

import pytest
from harness import ENDLESS, Run, overrides, roles, state_of, step_of, wait_until


@pytest.fixture
def run(cistern, job):
    """A job that trains until it is stopped."""
    run = cistern.start_training(job, ENDLESS | roles(2, 2, 1) | {"evaluation.every_steps": 50})
    run.wait_for_step(10)
    assert len(run.process.family()) == 7
    return run


def check_stopped(run, number):
    summary = run.wait(128 + number).summary()
    assert summary["status"] == "stopped"
    assert summary["samples"] == 32 * summary["steps"]
    return summary


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_stop_signal_ends_the_job_after_a_checkpoint(run, number):
    run.process.signal(number)
    summary = check_stopped(run, number)
    assert step_of(summary["checkpoint"]) >= 10
    assert os.path.isdir(summary["checkpoint"])
    assert "--resume" in run.result.err


def test_a_scheduler_signals_every_process(run):
    for pid in run.process.family():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    assert check_stopped(run, signal.SIGTERM)["checkpoint"]


def test_a_second_signal_does_not_wait_for_the_checkpoint(run):
    os.kill(run.pids("server")[0], signal.SIGSTOP)
    wait_until(lambda: run.process.signal(signal.SIGINT) or not run.process.running(), "the launcher to end")
    assert check_stopped(run, signal.SIGINT)["checkpoint"] is None


def test_sigquit_does_not_wait_either(run):
    run.process.signal(signal.SIGQUIT)
    assert check_stopped(run, signal.SIGQUIT)["checkpoint"] is None


def test_a_killed_launcher_takes_its_job_along(cistern, run):
    run.process.signal(signal.SIGKILL)
    summary = run.wait(-signal.SIGKILL).summary()
    assert summary["status"] == "failed"
    assert "launcher" in summary["reason"]
    assert run.status()["state"] == "failed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_while_the_roles_start(cistern, job, number):
    run = cistern.start_training(job, ENDLESS | roles(2, 2, 2))
    run.process.until(lambda: len(run.process.family()) > 1, "a child")
    run.process.signal(number)
    run.wait(-number if number == signal.SIGKILL else 128 + number)


def test_suspending_the_launcher_suspends_the_job(run):
    family = run.process.family()
    run.process.signal(signal.SIGTSTP)
    wait_until(lambda: all(state_of(pid) == "T" for pid in family), "every process to be stopped")
    run.process.signal(signal.SIGCONT)
    run.wait_for_step(run.wait_for_step(0)["step"] + 100)
    assert run.process.family() == family


def test_a_launcher_that_is_killed_while_suspended_leaves_nothing(run):
    run.process.signal(signal.SIGTSTP)
    wait_until(lambda: state_of(run.process.pid) == "T", "the launcher to be stopped")
    run.process.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)


# As a container's init does, it adopts orphans in their own session. The kernel then wakes none that is suspended.
ADOPTER = """
import contextlib, ctypes, os, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
subprocess.Popen(sys.argv[1:])
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
"""


def test_a_suspended_job_ends_with_its_launcher_although_nothing_wakes_it(cistern, job):
    command = [cistern.binary, "train", job, "--out", "run", *overrides(ENDLESS)]
    run = Run(cistern, cistern.folder / "run", cistern.start("-c", ADOPTER, *command, binary=sys.executable))
    run.wait_for_step(10)
    [launcher], [coordinator] = run.pids("train"), run.pids("coordinator")
    os.kill(launcher, signal.SIGTSTP)
    wait_until(lambda: state_of(launcher) == state_of(coordinator) == "T", "the job to be stopped")
    os.kill(launcher, signal.SIGKILL)
    assert run.wait().summary()["reason"] == "the launcher was killed"


@pytest.mark.long
def test_training_goes_on_while_the_launcher_reads_nothing(run):
    run.process.signal(signal.SIGSTOP)
    since = run.wait_for_step(0)["seconds"]
    step = run.wait_for(lambda status: status["seconds"] > since + 30, "more reports than a pipe holds")["step"]
    run.wait_for_step(step + 100)
    run.process.signal(signal.SIGCONT)
    run.process.signal(signal.SIGINT)
    check_stopped(run, signal.SIGINT)


def test_training_goes_on_while_the_log_is_full_and_says_what_was_left_out(run):
    run.process.signal(signal.SIGSTOP)
    (coordinator,) = run.pids("coordinator")
    pipe = os.open(f"/proc/{coordinator}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
    with open(pipe, "wb", buffering=0) as log:
        while log.write(b"-" * 63 + b"\n"):
            pass
    step = run.wait_for_step(0)["step"]
    for _ in range(2):  # The coordinator logs each evaluation.
        step = run.wait_for(lambda now, step=step: now["eval"] and now["eval"]["step"] > step, "a score")["step"]
    run.process.signal(signal.SIGCONT)
    run.process.until(lambda: "log lines were left out while nothing read them" in run.log(), "the notice")
    run.process.signal(signal.SIGINT)
    check_stopped(run, signal.SIGINT)


def test_killed_trainers_and_evaluators_are_replaced(run):
    victims = run.pids("trainer") + run.pids("evaluator")
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    run.wait_for_members("trainer", 2, "lost")
    run.wait_for_members("evaluator", 1, "lost")
    step = run.wait_for_step(0)["step"]
    status = run.wait_for(lambda status: status["eval"] and status["eval"]["step"] > step + 10, "a later evaluation")
    assert status["eval"]["samples"] == 1000
    run.wait_for_members("trainer", 2, "idle", "working")
    run.process.signal(signal.SIGINT)
    check_stopped(run, signal.SIGINT)
    for pid in victims:
        assert f"pid {pid} was killed by signal 9" in run.result.err


def test_a_trainer_that_keeps_dying_fails_the_job(cistern, job):
    run = cistern.start_training(job, ENDLESS)
    run.wait_for_step(1)
    victims = set()

    def kill_trainers():
        for pid in set(run.pids("trainer")) - victims:
            victims.add(pid)
            os.kill(pid, signal.SIGKILL)
        return not run.process.running()

    wait_until(kill_trainers, "the launcher to give up")
    assert len(victims) > 1
    assert "restarts" in run.wait(1).summary()["reason"]
