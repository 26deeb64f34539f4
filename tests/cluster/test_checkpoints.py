"""Checkpoints as users meet them: keeping, resuming, warm starts, signals, damage and a full disk."""

import ctypes
import ctypes.util
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from footprint import files_under
from harness import BINARY, ENDLESS, Cistern, overrides, roles, write_examples, write_job

# Checkpoints of steps 48, 96 and 125, however slow the disk: only a third one at a time has to wait.
EXACT = {"train.mode": "sync", "checkpoint.every_steps": 48, "evaluation.every_steps": 0}


def listed(cistern, folder):
    """The folder and the description of each checkpoint, by step."""
    lines = [line.split("\t") for line in cistern.run("checkpoint", "list", folder).out.splitlines()]
    return {int(step.split()[1]): (Path(path), text) for step, path, text in lines}


def verdicts(result):
    return {int(step): word for step, word in re.findall(r"^step (\d+)\t.*\t(.*)$", result.out, re.MULTILINE)}


def contents(folder):
    return {path: path.read_bytes() for path in files_under(folder)}


def flip(path):
    """In place, so that every link to the file sees it."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def cut(path):
    os.truncate(path, path.stat().st_size - 1)


def remove(path):
    path.unlink()


@pytest.fixture(scope="module")
def original(tmp_path_factory, job):
    """A finished run on two servers with checkpoints of steps 48, 96 and 125, and its predictions."""
    with Cistern(tmp_path_factory.mktemp("original")) as cistern:
        run = cistern.train(job, EXACT | roles(2, 1, 1))
        return run.folder, run.predictions(job.parent / "eval.csv")


@pytest.fixture
def finished(original, tmp_path):
    """A copy of it, at `run`, whose checkpoints share files as the original's do."""
    subprocess.run(["cp", "-a", original[0], tmp_path / "run"], check=True)
    return tmp_path / "run"


def checkpoint(run_folder, step):
    return run_folder / f"checkpoints/step-{step:010}"


def own_rows(run_folder, step):
    """A file of rows that no other checkpoint has."""
    return next(path for path in checkpoint(run_folder, step).rglob("*.sst") if path.stat().st_nlink == 1)


def test_checkpoints_are_listed_and_verified(cistern, finished):
    checkpoints = listed(cistern, finished)
    assert list(checkpoints) == [48, 96, 125]
    assert sorted((finished / "checkpoints").iterdir()) == [path for path, _ in checkpoints.values()]
    assert re.fullmatch(r"262 rows, .*iB \(.* new\), auc 0\.\d+, logloss 0\.\d+, best", checkpoints[125][1])
    assert verdicts(cistern.run("checkpoint", "verify", finished)) == dict.fromkeys(checkpoints, "whole")
    assert "48, 96, 125" in cistern.run("eval", finished, "--step", 50, expect=2).err


@pytest.mark.parametrize("damage", [cut, remove])
@pytest.mark.parametrize("name", ["rows", "server-1/part", "manifest"])
def test_the_list_names_a_file_that_is_cut_or_missing(cistern, finished, damage, name):
    before = listed(cistern, finished)
    path = own_rows(finished, 125) if name == "rows" else checkpoint(finished, 125) / name
    damage(path)
    after = listed(cistern, finished)
    assert after[125][1].startswith(f"{path} is {'missing' if damage is remove else 'damaged'}")
    assert (after[48], after[96]) == (before[48], before[96])


def test_the_best_is_kept_beside_the_latest_also_over_a_resume(cistern, tmp_path):
    # With its labels turned round, the evaluation data scores worse as the model learns.
    job = write_job(tmp_path / "job", evaluation={"metrics": ["logloss"], "every_steps": 8})
    header, *lines = (job.parent / "eval.csv").read_text().splitlines()
    (job.parent / "eval.csv").write_text("\n".join([header, *(f"{1 - int(line[0])}{line[1:]}" for line in lines)]))
    settings = {"train.mode": "sync", "checkpoint.keep": 2}
    for last, latest in ((80, [80]), (100, [80, 100]), (120, [100, 120])):
        run = cistern.train(job, settings | {"train.max_steps": last}, "--resume")
        best = min(run.records("eval"), key=lambda record: record["logloss"])
        assert run.summary()["best"]["step"] == best["step"]
        assert list(listed(cistern, run.folder)) == [best["step"], *latest]
    assert cistern.run("eval", run.folder, "--step", "best").json()["logloss"] == best["logloss"]

    run = cistern.train(job, settings | {"checkpoint.keep_best": False}, "--overwrite")
    assert list(listed(cistern, run.folder)) == [125]


def test_checkpoints_come_by_time_and_are_read_while_the_job_removes_them(cistern, job):
    settings = {"checkpoint.every_steps": 0, "checkpoint.every": "50ms", "checkpoint.keep": 1, "data.eval": None}
    run = cistern.start_training(job, ENDLESS | settings)
    run.wait_for(lambda status: status.get("checkpoint"), "a checkpoint")
    seen = set()

    def several():
        seen.update(verdicts(cistern.run("checkpoint", "verify", run.folder)))
        assert "missing" not in cistern.run("checkpoint", "list", run.folder).out
        result = cistern.run("export", run.folder, "--format", "safetensors", "--out", "w", "--overwrite", expect=None)
        assert result.status == 0 or "a running job has just removed it" in result.err, result
        return len(seen) >= 8

    run.process.until(several, "eight checkpoints")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_writes_a_checkpoint_and_the_resume_counts_each_sample_once(cistern, job, number):
    settings = {"checkpoint.every_steps": 0, "data.eval": None}
    run = cistern.start_training(job, ENDLESS | settings | roles(2, 2, 1))
    seen = run.wait_for_step(30)["step"]
    os.killpg(run.process.pid, number)  # As a terminal does.
    summary = run.wait(128 + number).summary()
    (step,) = listed(cistern, run.folder)
    assert summary["status"] == "stopped" and step >= seen

    epochs = step // 125 + 2
    run = cistern.train(job, settings | roles(3, 2, 1) | {"train.epochs": epochs}, "--resume")
    assert f"resuming at step {step} " in run.result.err
    assert (run.summary()["steps"], run.summary()["samples"]) == (125 * epochs, 4000 * epochs)


def test_a_killed_async_run_resumes_with_each_sample_once(cistern, tmp_path):
    job = write_job(tmp_path / "job", train_rows=4200, checkpoint={"every_steps": 20}, data={"eval": None})
    run = cistern.start_training(job, ENDLESS | roles(3, 3, 1))
    run.wait_for(lambda status: status.get("checkpoint") and status["step"] > 100, "a checkpoint")
    run.process.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    step = max(listed(cistern, run.folder))

    epochs = step // 132 + 2
    run = cistern.train(job, roles(2, 2, 1) | {"train.epochs": epochs}, "--resume")
    assert (run.summary()["steps"], run.summary()["samples"]) == (132 * epochs, 4200 * epochs)
    assert sum(member.get("batches", 0) for member in run.summary()["members"]) <= 132 * epochs - step
    steps = [record["step"] for record in run.records("train")]
    assert steps == sorted(set(steps))


def test_a_resume_continues_the_optimizer_and_its_schedule(cistern, job):
    schedule = {"warmup_steps": 30, "decay_start": 50, "decay_steps": 200}
    settings = EXACT | {"optimizer": {"lr": 0.01, **schedule}, "model.batch_norm": True, "model.dropout": 0.2}
    whole = cistern.train(job, settings, out="whole")
    cistern.train(job, settings | {"train.max_steps": 60})
    resumed = cistern.train(job, settings | roles(2, 2, 1), "--resume")
    assert "resuming at step 60 " in resumed.log()
    assert resumed.predictions(job.parent / "eval.csv") == whole.predictions(job.parent / "eval.csv")


def test_what_cannot_go_on_is_refused_and_changes_nothing(cistern, job, finished, tmp_path):
    before = contents(finished)
    other_data = str(write_examples(tmp_path / "other.csv", 4000, 3))
    for change, words in [
        ({"train.seed": 2}, "train.seed was 1"),
        ({"train.batch_size": 16}, "train.batch_size was 32"),
        ({"data.train": other_data}, "the training data has changed"),
        ({"data.shuffle": False}, "data.shuffle has changed"),
        ({"data.sparse": ["item", "user", "tags"]}, "columns have changed"),
        ({"model.embedding_dim": 8}, "'user' has rows of 8 in the model but rows of 4"),
        ({"sparse_optimizer.type": "ftrl"}, "'user' was trained with adam, not ftrl"),
        ({"cluster.servers": 65, "cluster.shards": 128}, "has 64 shards, too few for 65 servers"),
    ]:
        assert words in cistern.train(job, EXACT | change, "--resume", expect=2).result.err
    assert "add --resume" in cistern.train(job, EXACT, expect=2).result.err
    assert "would delete" in cistern.train(job, EXACT, "--overwrite", "--init-from", finished, expect=2).result.err
    assert contents(finished) == before


def test_init_from_takes_the_weights_and_reports_the_rows(cistern, job, original):
    folder, predictions = original
    still = {"optimizer": {"type": "sgd", "lr": 0}, "train.seed": 5, "train.max_steps": 3}
    run = cistern.train(job, still | roles(3, 1, 1), "--init-from", folder)
    for table, rows in {"user": 200, "item": 50, "tags": 12}.items():
        assert f"table '{table}': {rows} rows loaded" in run.result.err
    assert (run.summary()["steps"], run.summary()["samples"], run.summary()["rows"]) == (3, 96, 262)
    assert run.predictions(job.parent / "eval.csv") == predictions


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tables.people.columns": ["user"]}, "needs 'people'"),
        ({"model.embedding_dim": 8}, "'user' has rows of 8 in the model but rows of 4"),
        ({"model.mlp": [3]}, "'linear1.weight' has"),
    ],
)
def test_init_from_refuses_another_model_and_says_what_to_do(cistern, job, original, change, words):
    error = cistern.train(job, change, "--init-from", original[0], expect=2).result.err
    assert words in error and "keep the model, tables and columns of that run's job.yaml" in error


def test_weights_are_not_loaded_under_reordered_columns_or_other_pooling(cistern, job, finished):
    swapped = {"data.sparse": ["item", "user", "tags"]}
    assert "'item' in place 1" in cistern.train(job, swapped, "--init-from", finished, out="new", expect=2).result.err
    assert "'item' in place 1" in cistern.run("eval", finished, *overrides(swapped), expect=2).err
    assert "model.pooling" in cistern.train(job, EXACT | {"model.pooling": "sum"}, "--resume", expect=2).result.err


def test_the_worst_checkpoint_cannot_be_kept_as_the_best(cistern, job):
    assert "a lower logloss is better" in cistern.train(job, {"evaluation.maximize": "logloss"}, expect=2).result.err


def test_a_run_folder_opens_when_copied_or_moved_with_its_data(cistern, job, original, finished, tmp_path):
    data = job.parent / "eval.csv"
    shutil.copytree(finished, tmp_path / "copy")
    shutil.copytree(checkpoint(finished, 125), tmp_path / "model")
    finished.rename(tmp_path / "moved")
    for name in ("copy", "moved", "model"):
        assert verdicts(cistern.run("checkpoint", "verify", name))[125] == "whole"
        assert cistern.run("predict", name, "--data", data).out.splitlines() == original[1]
    moved_job = shutil.copytree(job.parent, tmp_path / "data") / "job.yaml"
    assert cistern.train(moved_job, EXACT | {"train.epochs": 2}, "--resume", out="copy").summary()["samples"] == 8000


def test_two_jobs_cannot_write_one_folder(cistern, job):
    first = cistern.start_training(job, ENDLESS | {"checkpoint.every_steps": 50})
    step = first.wait_for(lambda status: status.get("checkpoint"), "a checkpoint")["step"]
    others = [cistern.start_training(job, {}, *flags) for flags in ([], ["--resume"], ["--overwrite"])]
    for other in others:
        assert "another job is writing" in other.wait(2).result.err
    first.wait_for_step(step + 100)
    first.process.signal(signal.SIGTERM)
    first.wait(128 + signal.SIGTERM)
    cistern.run("checkpoint", "verify", first.folder)


@pytest.mark.parametrize("damage", [flip, cut, remove])
def test_verify_names_any_damaged_file_with_all_that_share_it(cistern, finished, damage):
    files = sorted(files_under(checkpoint(finished, 125)))
    assert {"manifest", "part", "CURRENT"} < {path.name for path in files}
    assert any(path.stat().st_nlink == 3 for path in files)
    spare = finished / "spare"
    for path in files:
        name, whole = path.relative_to(checkpoint(finished, 125)), path.read_bytes()
        twins = {step: checkpoint(finished, step) / name for step in (48, 96, 125)}
        harmed = [step for step, twin in twins.items() if twin.exists() and twin.samefile(path)]
        harmed = [125] if damage is remove else harmed
        spare.hardlink_to(path)
        damage(path)

        result = cistern.run("checkpoint", "verify", finished, expect=1)
        assert verdicts(result) == {step: "damaged" if step in harmed else "whole" for step in twins}
        (problem,) = result.out.splitlines()[3:]
        assert problem.startswith(f"{twins[harmed[0]]} is ") and problem.endswith(f" {', '.join(map(str, harmed))})")

        spare.write_bytes(whole)
        path.unlink(missing_ok=True)
        spare.rename(path)
    cistern.run("checkpoint", "verify", finished)


@pytest.mark.parametrize(("damage", "name"), [(flip, "rows"), (cut, "server-1/part"), (remove, "manifest")])
def test_a_damaged_checkpoint_is_never_loaded_and_a_resume_passes_over_it(
    cistern, job, original, finished, damage, name
):
    path = own_rows(finished, 125) if name == "rows" else checkpoint(finished, 125) / name
    damage(path)
    data = job.parent / "eval.csv"
    for command in (
        ["eval", finished],
        ["eval", finished, "--step", "best"],
        ["predict", finished, "--data", data],
        ["train", job, "--out", "new", "--init-from", finished],
    ):
        result = cistern.run(*command, expect=1)
        assert f"{path} is " in result.err and result.out == ""

    run = cistern.train(job, EXACT, "--resume")
    assert f"{path} is " in run.result.err
    assert "step 125 is damaged" in run.log() and "resuming at step 96 " in run.log()
    assert run.predictions(data) == original[1]
    assert "damaged-step-0000000125 was set aside" in cistern.run("checkpoint", "verify", finished).err


def test_a_resume_with_no_whole_checkpoint_stops(cistern, job, finished):
    path = next(path for path in checkpoint(finished, 48).rglob("*.sst") if path.stat().st_nlink == 3)
    flip(path)
    before = contents(finished)
    error = cistern.train(job, EXACT, "--resume", expect=1).result.err
    assert f"{path} is damaged" in error and "no checkpoint of" in error
    assert contents(finished) == before


def test_a_newer_format_is_refused_by_name_and_not_passed_over(cistern, job, finished):
    xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    manifest = checkpoint(finished, 125) / "manifest"
    data = manifest.read_bytes()
    data = data[:8] + (99).to_bytes(4, "little") + data[12:-8]
    manifest.write_bytes(data + xxh3(data, ctypes.c_size_t(len(data))).to_bytes(8, "little"))
    before = contents(finished)

    words = f"{manifest} has checkpoint format version 99"
    assert words in cistern.train(job, EXACT, "--resume", expect=1).result.err
    assert words in cistern.run("eval", finished, expect=1).err
    result = cistern.run("checkpoint", "verify", finished, expect=1)
    assert words in result.out and verdicts(result) == {48: "whole", 96: "whole", 125: "newer format"}
    assert contents(finished) == before


@pytest.fixture(scope="module")
def growing_job(tmp_path_factory):
    """Nearly every example adds a row of over 3 KiB; 125 steps."""
    folder = tmp_path_factory.mktemp("growing")
    job = write_job(folder, users=10**9, tables={"user": {"dim": 256}}, data={"eval": None})
    return job, EXACT | {"checkpoint.every_steps": 8}


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(cistern, growing_job, tmp_path):
    job, settings = growing_job
    (tmp_path / "disk").mkdir()
    private = ["--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=4m tmpfs disk"
    if cistern.run(*private, mount, binary="unshare", expect=None).status != 0:
        pytest.skip("this user cannot mount a tmpfs in a namespace of its own")
    script = f'{mount} && "$@"; status=$?; cp -a disk/run run; exit $status'
    command = [BINARY, "train", job, "--out", "disk/run", *overrides(settings)]
    result = cistern.run(*private, script, "sh", *command, binary="unshare", expect=1)
    assert re.search(r"^error: .*disk/run/.*(the disk is full|No space left)", result.err, re.MULTILINE)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["status"] == "failed" and re.search("the disk is full|No space left", summary["reason"])

    found = verdicts(cistern.run("checkpoint", "verify", "run"))
    assert 8 <= max(found) < 125
    resumed = cistern.train(job, settings, "--resume")
    whole = cistern.train(job, settings, out="whole")
    assert resumed.predictions(job.parent / "train.csv") == whole.predictions(job.parent / "train.csv")


def test_a_limit_on_file_size_is_named_and_leaves_the_last_checkpoint_whole(cistern, growing_job):
    job, settings = growing_job
    run = cistern.train(job, settings | {"train.max_steps": 8})
    command = [BINARY, "train", job, "--out", "run", "--resume", *overrides(settings | {"checkpoint.every_steps": 0})]
    result = cistern.run(f"--fsize={2**21}", *command, binary="prlimit", expect=1)
    assert re.search(rf"^error: .*{run.folder}/.*File too large", result.err, re.MULTILINE)
    assert verdicts(cistern.run("checkpoint", "verify", run.folder)) == {8: "whole"}
