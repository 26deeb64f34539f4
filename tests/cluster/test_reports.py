"""The run folder, `cistern status`, and what a job prints."""

import re
import signal

import pytest
import yaml
from harness import ENDLESS, roles
from terminal import Terminal


def test_the_run_folder(trained):
    visible = {path.name for path in trained.folder.iterdir()} - {".lock"}
    assert visible == {
        "job.yaml",
        "train.log",
        "metrics.jsonl",
        "summary.json",
        "checkpoints",
        "report.html",
        "tensorboard",
    }

    job = yaml.safe_load((trained.folder / "job.yaml").read_text())
    assert (job["cluster"]["trainers"], job["train"]["mode"], job["train"]["epochs"]) == (2, "async", 2)

    log = trained.log()
    assert "train" in log.splitlines()[0]
    assert "--set cluster.servers=2" in log.splitlines()[0]
    for text in ("seed 1", "devices: cpu", "dense parameters", "coordinator[", "server[", "trainer-2", "evaluator-3"):
        assert text in log

    summary = trained.summary()
    assert summary["status"] == "succeeded"
    assert min(summary["seconds"], summary["samples_per_second"], summary["rows"]) > 0
    assert summary["eval"]["step"] == summary["steps"] == trained.records("train")[-1]["step"]
    assert 0 < trained.records("train")[-1]["loss"] < 0.75
    assert trained.records("eval")[-1]["auc"] == summary["eval"]["auc"]


def test_results_go_to_standard_output_and_the_rest_to_standard_error(trained):
    out, err = trained.result.out, trained.result.err
    assert out.startswith("succeeded: 252 steps, 8,002 samples")
    assert f"auc {trained.summary()['eval']['auc']:.4f}" in out
    assert out.endswith(f"run folder: {trained.folder}\n")
    assert re.search(r"^cross +cross ", err, re.MULTILINE)
    assert "evaluation: auc" in err


def test_the_job_in_a_run_folder_repeats_the_run_and_needs_overwrite(cistern, job):
    first = cistern.train(job, {"train.mode": "sync", "train.max_steps": 40, "optimizer.lr": 0.02})
    scores, log = first.summary()["eval"], first.log()
    assert "--overwrite" in cistern.train(first.folder / "job.yaml", expect=2).result.err
    assert first.log() == log

    second = cistern.train(first.folder / "job.yaml", None, "--overwrite")
    assert second.summary()["eval"] == scores
    assert [record["step"] for record in second.records("eval")].count(40) == 1
    assert [path.read_text() for path in second.folder.glob("train-*.log")] == [log]


def test_status_of_a_running_job(cistern, job):
    run = cistern.start_training(job, ENDLESS | roles(2, 1, 1))
    status = run.wait_for_step(5)
    assert status["state"] == "training"
    for role in ("server", "trainer", "evaluator"):
        members = [member for member in status["members"] if member["role"] == role]
        assert sorted(member["pid"] for member in members) == run.pids(role)
        assert all(member["host"] and member["state"] for member in members)

    address = (run.folder / "coordinator.address").read_text()
    assert cistern.run("status", address, "--json").json()["step"] >= status["step"]
    text = cistern.run("status", run.folder).out
    assert "samples/s" in text
    assert "last evaluation: none yet" in text
    assert f"pid {run.pids('trainer')[0]}" in text
    assert "another job" in cistern.train(job, None, "--overwrite", expect=2).result.err


def test_status_of_a_finished_job(cistern, trained):
    assert (trained.status()["state"], trained.status()["step"]) == ("succeeded", 252)
    assert cistern.run("status", trained.folder).out.startswith("succeeded: 252 steps")


def test_progress_is_plain_lines_where_there_is_no_terminal(cistern, job):
    with (cistern.folder / "errors").open("wb") as errors:
        run = cistern.start_training(job, ENDLESS, stderr=errors)
    written = (cistern.folder / "errors").read_bytes
    run.process.until(lambda: re.search(rb"\nstep [\d,]+ of [\d,]+: [\d,]+ samples/s.* left\n", written()), "a line")
    assert b"\r" not in written()
    assert b"\x1b" not in written()


def test_a_terminal_gets_a_bar_that_fits_it_and_its_ctrl_c_stops_the_job(cistern, job):
    def bars():
        screen = terminal.shown()
        return re.findall(rb"\r\x1b\[K( *\d+% \[[#.]+\] step [\d,]+, [\d,]+ samples/s[^\r]* left)(?=\r)", screen)

    with Terminal(columns=100) as terminal:
        run = cistern.start_training(job, {"train.max_steps": 10**7}, stderr=terminal.device, env={"TERM": "xterm"})
        run.process.until(lambda: len(bars()) >= 2, "a bar that is drawn again")
        terminal.type("\x03")
        run.process.until(lambda: bars() and not run.process.running(), "its end")
        assert run.wait(128 + signal.SIGINT).summary()["status"] == "stopped"
        assert max(map(len, bars())) < 100


@pytest.mark.parametrize("command", ["", "train", "eval", "predict", "generate", "status", "bench", "checkpoint list"])
def test_help(cistern, command):
    text = cistern.run(*command.split(), "--help").out
    assert f"Usage: cistern {command}" in text
    assert cistern.run("help", *command.split()).out == text
