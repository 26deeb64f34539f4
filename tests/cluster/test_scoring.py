"""Evaluation while training goes on, `cistern eval` and `cistern predict`."""

import csv
import os
import signal

import pytest
from harness import overrides, step_of, write_examples
from sklearn.metrics import log_loss, roc_auc_score

SCORES = ("step", "samples", "auc", "logloss", "unseen_key_share")


def scores(record):
    return {name: record[name] for name in SCORES}


def read_rows(path):
    with path.open() as lines:
        return list(csv.DictReader(lines))


def test_any_pool_gives_the_metrics_of_scikit_learn(cistern, trained):
    last = trained.records("eval")[-1]
    assert (last["evaluators"], last["samples"]) == (3, 2003)
    for size in (1, 3):
        assert cistern.run("eval", trained.folder, "--evaluators", size).json() == scores(last)

    data = trained.folder.parent / "eval.csv"
    labels = [int(row["label"]) for row in read_rows(data)]
    predictions = [float(line) for line in trained.predictions(data)]
    assert last["auc"] == pytest.approx(roc_auc_score(labels, predictions), abs=1e-5)
    assert last["logloss"] == pytest.approx(log_loss(labels, predictions), abs=1e-5)
    assert not list(cistern.temporary.iterdir())


def test_evaluation_adds_no_row(trained):
    rows = read_rows(trained.folder.parent / "train.csv")
    keys = {(name, id) for row in rows for name in ("user", "item", "tags") for id in row[name].split("|") if id}
    assert trained.summary()["eval"]["unseen_key_share"] > 0
    assert trained.summary()["rows"] == len(keys)


def test_an_evaluation_held_open_scores_its_pin(cistern, job):
    settings = {"train.epochs": 6, "evaluation.every_steps": 100, "checkpoint.every_steps": 100, "checkpoint.keep": 9}
    run = cistern.start_coordinator(job, *overrides(settings), "--servers", 2, "--member-timeout", "10m")
    for _ in range(2):
        cistern.start_member("server", run.address())
    evaluator = cistern.start_member("evaluator", run.address())
    run.wait_for_members("evaluator", 1, "idle")
    evaluator.signal(signal.SIGSTOP)
    for _ in range(2):
        cistern.start_member("trainer", run.address())
    run.wait_for_step(750)
    evaluator.signal(signal.SIGCONT)

    held, final = run.wait().records("eval")
    assert held["finished_at_step"] >= held["step"] + 100
    assert cistern.run("eval", run.folder, "--step", held["step"]).json() == scores(held)
    assert final["step"] == 750
    assert final["logloss"] != held["logloss"]
    assert "busy" in run.records("eval_skipped")[0]["reason"]


def test_eval_takes_a_step_other_data_and_overrides(cistern, trained):
    best = max(trained.records("eval"), key=lambda record: record["auc"])
    assert trained.summary()["best"] == scores(best)
    assert cistern.run("eval", trained.folder, "--step", "best", "--devices", "cpu").json() == scores(best)

    write_examples(cistern.folder / "a.csv", 70, seed=3)
    write_examples(cistern.folder / "b.csv", 30, seed=4)
    settings = overrides({"evaluation.metrics": ["logloss"], "cluster.servers": 3})
    result = cistern.run("eval", trained.folder, "--data", "a.csv", "b.csv", *settings).json()
    assert result["samples"] == 100
    assert "logloss" in result
    assert "auc" not in result


def test_predict_keeps_the_order_of_the_input_and_needs_no_label(cistern, trained):
    data = trained.folder.parent / "eval.csv"
    header, *rows = [line.partition(",")[2] for line in data.read_text().splitlines()]
    (cistern.folder / "reversed.csv").write_text("\n".join([header, *reversed(rows)]))
    forward = [float(line) for line in trained.predictions(data)]
    backward = [float(line) for line in trained.predictions(cistern.folder / "reversed.csv")]
    assert len(forward) == 2003
    assert all(0 < probability < 1 for probability in forward)
    assert backward[::-1] == pytest.approx(forward, abs=1e-6)


def test_predict_takes_a_step(trained):
    data = trained.folder.parent / "eval.csv"
    first = min(trained.folder.glob("checkpoints/step-*"))
    assert trained.predictions(data, "--step", step_of(first)) != trained.predictions(data)


def test_predict_into_a_closed_pipe_or_a_full_disk(cistern, trained):
    command = ["predict", trained.folder, "--data", trained.folder.parent / "eval.csv"]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        assert cistern.run(*command, stdout=closed, expect=128 + signal.SIGPIPE).err == ""
        assert "cannot write" in cistern.run(*command, stdout=full, expect=1).err
    assert not list(cistern.temporary.iterdir())


def test_an_interrupted_predict_leaves_no_working_copy(cistern, trained):
    data = write_examples(cistern.folder / "many.csv", 20_000, seed=5)
    reader, writer = os.pipe()
    with open(reader) as unread, open(writer, "w") as output:
        process = cistern.start("predict", trained.folder, "--data", data, stdout=output)
        output.close()
        assert unread.readline()
        assert list(cistern.temporary.iterdir())
        process.signal(signal.SIGINT)
        process.wait(128 + signal.SIGINT)
    assert not list(cistern.temporary.iterdir())
