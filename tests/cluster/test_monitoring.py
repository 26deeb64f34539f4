"""Metrics and health on every role, events for TensorBoard, and `status --watch`."""

import json
import re
import signal
import socket

import pytest
from etcd import Etcd
from harness import ENDLESS, ROOT, overrides
from terminal import Terminal
from test_entries import SLOW, write_entry_job
from test_etcd import TTL, Cluster, contents
from test_failures import go_on, kill, members
from watching import HTTP, MARKUP, Board, Endpoint, promtool, read_trace, recorded_curves

STOPPED = 128 + signal.SIGINT


def stop(run):
    run.process.signal(signal.SIGINT)
    return run.wait(STOPPED)


def await_records(run, count, after_step=0):
    def enough(_):
        return sum(record["step"] > after_step for record in run.records("train")) >= count

    run.wait_for(lambda status: status["step"] > 0 and enough(status), f"{count} records")


def await_board(run, after_step=0):
    """A reader that has seen a loss past that step. Events are written a moment after their record."""

    def has_loss(_):
        return any(step > after_step for step, _ in board.curves().get("train/loss", []))

    await_records(run, 1, after_step)
    board = Board(run)
    run.wait_for(has_loss, f"an event after step {after_step}")
    return board


def test_every_role_serves_metrics_that_promtool_accepts_and_that_agree(cistern, job):
    settings = ENDLESS | {"name": MARKUP, "evaluation.every_steps": 20}
    run = cistern.start_coordinator(job, *overrides(settings), *HTTP)
    coordinator = Endpoint(run.process).await_ready()
    assert coordinator.address.startswith("127.0.0.1:")
    assert coordinator.metrics()["cistern_job_waiting"] == 1
    texts = [coordinator.get("/metrics")[1]]

    server, evaluator, trainer = (
        Endpoint(cistern.start_member(role, run.address(), *HTTP, *more)).await_ready()
        for role, *more in (["server"], ["evaluator"], ["trainer", "--pad-steps", "20ms"])
    )
    coordinator.await_metric("cistern_evaluation_step")
    coordinator.await_metric("cistern_job_loss", 0.01)
    assert evaluator.await_metric("cistern_evaluator_splits_total")["cistern_evaluator_keys_total"] > 0
    own = trainer.await_metric("cistern_trainer_batches_total")
    assert own["cistern_trainer_samples_total"] == 32 * own["cistern_trainer_batches_total"]
    assert own["cistern_trainer_step_seconds_count"] > 0 < own["cistern_member_sent_bytes_total"]
    for endpoint in (coordinator, server, evaluator, trainer):
        assert endpoint.get("/healthz") == (200, "ok\n") and endpoint.metrics()["cistern_ready"] == 1
        texts.append(endpoint.get("/metrics")[1])
    assert server.get("/")[0] == 404

    # Without a trainer, the figures come to rest.
    trainer.process.signal(signal.SIGTERM)
    trainer.process.wait(128 + signal.SIGTERM)

    def agree():
        status, of_job, of_server = run.status(), coordinator.metrics(), server.metrics()
        [listed] = members(status, "server", "serving")
        label = f'{{server="{listed["name"]}"}}'
        return (
            (of_job["cistern_job_step"], of_job["cistern_job_samples"]) == (status["step"], status["samples"])
            and of_job['cistern_job_members{role="trainer"}'] == 0
            and of_job['cistern_evaluation_score{set="",metric="auc"}'] == status["eval"]["auc"]
            and of_job["cistern_job_rows"] == of_server["cistern_server_rows"] == status["rows"] > 0
            and of_job[f"cistern_job_server_keys_total{label}"] == of_server["cistern_server_keys_total"] > 0
            and of_server["cistern_server_shards"] == listed["shards"]
        )

    run.process.until(agree, "the metrics to agree with the status")
    stop(run)

    served = {name for text in texts for name in re.findall(r"^# TYPE (\w+)", text, re.M)}
    assert served == set(re.findall(r"`((?:cistern|process)_\w+)", (ROOT / "docs/monitoring.md").read_text()))
    assert [promtool(text) for text in texts] == [""] * len(texts)
    assert promtool(texts[0].replace("seconds_total", "seconds")), "promtool passes a counter without _total"


@pytest.mark.parametrize("role", ["server", "trainer", "evaluator"])
def test_a_member_that_waits_for_its_coordinator_is_alive_but_not_ready(cistern, role):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        member = Endpoint(cistern.start_member(role, f"127.0.0.1:{unanswered.getsockname()[1]}", *HTTP))
        assert member.get("/healthz") == (200, "ok\n")
        assert member.get("/readyz") == (503, "it has not joined a coordinator\n")
        assert member.metrics()["cistern_ready"] == 0
        assert promtool(member.get("/metrics")[1]) == ""


def test_a_trainer_of_the_users_own_code_serves_on_the_same_port(cistern, tmp_path):
    run = cistern.start_coordinator(write_entry_job(tmp_path / "code"), *overrides(ENDLESS | SLOW))
    cistern.start_member("server", run.address())
    process = cistern.start_member("trainer", run.address(), *HTTP)
    run.wait_for_step(1)
    trainer = Endpoint(process).await_ready()
    assert "python" in process.family()[process.pid][0]
    assert trainer.await_metric("cistern_trainer_batches_total")["cistern_trainer_samples_total"] >= 16


def test_a_port_in_use_is_refused_before_the_run_folder_changes(cistern, job):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for command in ("train", "coordinator"):
            result = cistern.run(command, job, "--out", "run", "--http", address, expect=1)
            assert f"cannot serve HTTP on {address}" in result.err
    assert not (cistern.folder / "run").exists()


def test_a_standby_is_ready_once_it_leads_and_the_old_leader_leaves_its_files_alone(cistern, job):
    settings = {"train.epochs": 8, "checkpoint.every_steps": 40, "evaluation.every_steps": 0}
    cluster = Cluster(cistern, job, settings, Etcd(cistern).start().flags, *TTL, *HTTP, "--trace", "run/trace.json")
    leader = cluster.leader()
    standby = cluster.standby(leader)
    first, second = Endpoint(leader.process).await_ready(), Endpoint(standby.process)
    status, reason = second.get("/readyz")
    assert status == 503 and "stands by" in reason and second.get("/healthz")[0] == 200
    assert second.metrics()["cistern_ready"] == 0 and "cistern_job_step" not in second.metrics()
    assert json.loads(second.get("/page.json")[1])["status"]["state"] == "standby"
    board = await_board(leader)

    first.process.signal(signal.SIGSTOP)
    cluster.await_takeover(standby)
    second.await_ready()
    cluster.finish(standby)
    files = contents(standby.folder)
    assert {"report.html", "trace.json"} <= {path.name for path in files}
    first.process.signal(signal.SIGCONT)
    leader.wait(1)
    assert contents(standby.folder) == files
    assert board.curves() == Board(standby).curves() == recorded_curves(standby)
    coordinators = {
        span["process"] for span in read_trace(standby.folder / "trace.json") if span["name"] == "checkpoint"
    }
    assert sum(name.startswith("coordinator") for name in coordinators) == 2


def test_tensorboard_reads_what_was_recorded(trained):
    curves = Board(trained).curves()
    assert curves == recorded_curves(trained)
    assert curves["eval/auc"][-1] == (trained.summary()["steps"], pytest.approx(trained.summary()["eval"]["auc"]))


def test_tensorboard_forgets_the_steps_that_a_resume_or_a_new_run_undoes(cistern, job):
    settings = {"evaluation.sets.Späte Woche.data": str(job.parent / "eval.csv"), "checkpoint.keep_best": False}
    saved = cistern.train(job, settings).summary()["steps"]
    endless = settings | ENDLESS | {"checkpoint.every_steps": 0, "evaluation.every_steps": 0}
    run = cistern.start_training(job, endless, "--resume")
    await_board(run, after_step=saved + 10)
    run.process.signal(signal.SIGQUIT)
    run.wait(128 + signal.SIGQUIT)
    board = Board(run)
    assert board.curves()["train/loss"][-1][0] > saved + 10
    events = max((run.folder / "tensorboard").iterdir())
    with events.open("ab") as cut_short:
        cut_short.write(events.read_bytes()[:20])

    run = cistern.train(job, endless | {"train.max_steps": saved + 10}, "--resume")
    curves = recorded_curves(run)
    assert [step for step, _ in curves["eval/Späte Woche/auc"]][-2:] == [saved, saved + 10]
    assert board.curves() == Board(run).curves() == curves

    run = cistern.train(job, {"train.max_steps": 5}, "--overwrite")
    assert board.curves() == Board(run).curves() == recorded_curves(run)


def test_tensorboard_forgets_the_steps_that_a_lost_server_takes_with_it(cistern, job):
    run = cistern.start_training(job, ENDLESS | {"checkpoint.every_steps": 0, "evaluation.every_steps": 0})
    board = await_board(run)
    undone = board.curves()["train/loss"][0]
    kill(run, *run.wait_for_members("server", 1, "serving"))
    run.wait_for(lambda status: status["setbacks"]["rollbacks"] == 1, "the job to go back")
    go_on(run)
    await_records(run, 1)
    curves = recorded_curves(stop(run))
    assert board.curves() == curves and undone not in curves["train/loss"]


def test_a_job_outlives_a_folder_of_events_that_cannot_be_written(cistern, job):
    (cistern.folder / "run").mkdir()
    (cistern.folder / "run/tensorboard").write_text("the user's")
    run = cistern.train(job)
    assert "writing no more events for TensorBoard" in run.log()
    assert (run.folder / "tensorboard").read_text() == "the user's"


def test_status_watches_a_job_to_its_end_in_a_pipe_and_on_a_terminal(cistern, job):
    run = cistern.start_coordinator(job, *overrides(ENDLESS))
    cistern.start_member("server", run.address())
    cistern.start_member("trainer", run.address(), "--pad-steps", "20ms")
    run.wait_for_step(1)

    def screens():
        return terminal.shown().split(b"\x1b[H")[1:]

    def statuses():
        return [json.loads(line) for line in as_json.out.split("\n")[:-1]]

    with Terminal(lines=5) as terminal:
        as_json = cistern.start("status", run.folder, "--watch", "--json")
        as_text = cistern.start("status", run.address(), "--watch")
        drawn = cistern.start("status", run.folder, "--watch", stdout=terminal.device, env={"TERM": "xterm"})
        as_json.until(lambda: len({status["step"] for status in statuses()}) > 1, "the step to change")
        as_text.until(lambda: "\n\nstep " in as_text.out, "a second report")
        drawn.until(lambda: len(screens()) > 1, "a second screen")
        assert screens()[0].count(b"\n") == 4 and b"more lines" in screens()[0]
        summary = stop(run).summary()
        drawn.until(lambda: b"stopped: " in screens()[-1], "the outcome")
        drawn.wait()
    as_json.wait()
    assert (statuses()[-1]["state"], statuses()[-1]["step"]) == ("stopped", summary["steps"])
    as_text.until(lambda: "may have ended" in as_text.err or "stopped: " in as_text.out, "it to notice the end")
    assert "\x1b" not in as_text.out
