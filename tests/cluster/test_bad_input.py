"""Bad arguments, job files and data give exit status 2 and a message that names what is wrong."""

import os

import pytest
from harness import ENDLESS, roles, write_job


def check_refused(result, *named):
    assert result.out == ""
    message = result.err[result.err.index("error: ") :]
    for text in named:
        assert text in message


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", ["train", "predict"]),
        ("trian", ["'trian'", "'train'"]),
        ("checkpoint", ["list", "verify"]),
        ("checkpoint lst run", ["'lst'", "'list'"]),
        ("train", ["JOB"]),
        ("train JOB", ["--out"]),
        ("train nowhere.yaml --out run", ["nowhere.yaml"]),
        ("train JOB JOB --out run", ["job.yaml", "too many"]),
        ("train JOB --out run --epochs 3", ["'--epochs'", "--set"]),
        ("train JOB --out run --set train.epoch=3", ["'train.epoch'", "'train.epochs'"]),
        ("train JOB --out run --set train.epochs", ["train.epochs"]),
        ("train JOB --out run --set train.batch_size=0", ["train.batch_size"]),
        ("train JOB --out run --set data.train=nowhere.csv", ["nowhere.csv"]),
        ("train JOB --out run --set data.eval=nowhere.csv", ["nowhere.csv"]),
        ("train JOB --out run --set data.dense=[prise]", ["'prise'", "train.csv"]),
        ("train JOB --out run --set data.label=click", ["'click'", "train.csv"]),
        ("train JOB --out run --set evaluation.metrics=[acu]", ["acu", "auc"]),
        ("train JOB --out run --devices gpu", ["gpu", "cuda:"]),
        ("train JOB --out run --devices cuda:0", ["cuda:0"]),
        ("train JOB --out run --resume --overwrite", ["--resume", "--overwrite"]),
        ("train JOB --out run --init-from nowhere", ["nowhere"]),
        ("train JOB --out JOB", ["job.yaml"]),
        ("eval nowhere", ["nowhere"]),
        ("eval RUN --step 7", ["--step", "252"]),
        ("eval RUN --evaluators 0", ["--evaluators"]),
        ("eval RUN --data nowhere.csv", ["nowhere.csv"]),
        ("eval RUN --set model.embedding_dim=5", ["rows of 5", "rows of 4"]),
        ("predict RUN", ["--data"]),
        ("predict RUN --data JOB", ["job.yaml"]),
        ("status nowhere", ["nowhere"]),
        ("status localhost:port", ["localhost:port"]),
        ("generate --out run", ["--rows"]),
        ("generate --rows -5 --out run", ["--rows", "-5"]),
        ("generate --preset heavy --rows 5 --out run", ["heavy", "light"]),
        ("bench lite", ["'lite'", "light"]),
        ("bench light --timeout soon", ["--timeout", "'soon'"]),
        ("coordinator", ["--out"]),
        ("coordinator --out run --listen 7070", ["'7070'", "HOST:PORT"]),
        ("server --coordinator localhost", ["'localhost'", "HOST:PORT"]),
        ("trainer --coordinator 127.0.0.1:0", ["--coordinator", "port"]),
        ("evaluator", ["--coordinator"]),
    ],
)
def test_a_bad_command_is_refused_before_it_writes_anything(cistern, job, trained, arguments, named):
    words = [{"JOB": job, "RUN": trained.folder}.get(word, word) for word in arguments.split()]
    check_refused(cistern.run(*words, expect=2), *named)
    assert not (cistern.folder / "run").exists()
    assert not list(cistern.temporary.iterdir())


def test_a_misspelt_key_is_named_with_its_line(cistern):
    (cistern.folder / "job.yaml").write_text("data:\n  train: a.csv\n  sparse: [a]\nmodel:\n  dropuot: 0.5\n")
    run = cistern.train("job.yaml", expect=2)
    check_refused(run.result, "job.yaml:5", "dropuot", "dropout")
    assert not run.folder.exists()


@pytest.mark.parametrize("file", ["train.csv", "eval.csv"])
@pytest.mark.parametrize(("line", "label"), [(2, "maybe"), (4001, "7"), (1234, "")])
def test_a_bad_label_is_named_before_any_process_starts(cistern, file, line, label):
    job = write_job(cistern.folder, eval_rows=4000)
    lines = (cistern.folder / file).read_text().splitlines(keepends=True)
    lines[line - 1] = label + lines[line - 1][1:]
    (cistern.folder / file).write_text("".join(lines))
    run = cistern.train(job, expect=2)
    check_refused(run.result, file, f"line {line}", "'label'", label)
    assert not run.folder.exists()


def test_data_that_is_cut_short_under_a_running_job_is_named(cistern):
    run = cistern.start_training(write_job(cistern.folder), ENDLESS | roles(2, 2, 1))
    run.wait_for_step(10)
    os.truncate(cistern.folder / "train.csv", 1000)
    check_refused(run.wait(2).result, "train.csv")
    assert run.summary()["status"] == "failed"
