"""`cistern export`."""

import csv
import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from harness import ROOT, roles, step_of, write_job
from safetensors.numpy import load_file
from serving import PADDING, key_of, predictions, run_onnx


def export(cistern, folder, kind, out, *options):
    cistern.run("export", folder, "--format", kind, "--out", out, *options)
    return cistern.folder / out


def read_columns(path):
    """The columns of `write_examples`, as `run_onnx` takes them."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    keys = {
        name: [[key_of(id) for id in row[name].split("|") if id] for row in rows] for name in ("user", "item", "tags")
    }
    return keys | {"price": [float(row["price"] or "nan") for row in rows]}


def read_rows(path):
    table = pq.read_table(path).to_pydict()
    assert table["key"] == sorted(set(table["key"]))
    return dict(zip(table["key"], table["vector"], strict=True))


def read_tables(folder):
    return {
        entry["name"]: read_rows(folder / entry["file"])
        for entry in json.loads((folder / "export.json").read_text())["tables"]
    }


ODD_ROWS = """1,,9223372036854775808,,
0,-3.5,18446744073709551615,Drama,t1|t1|never
1,1e6,-9223372036854775807,007,t2
0,1e-7,9223372036854775807,i1,
"""


@pytest.mark.parametrize(
    "model",
    [
        {"type": "dcn", "batch_norm": True, "dropout": 0.2},
        {"type": "dcn_v2"},
        {"type": "dcn_v2", "cross_rank": 2, "pooling": "sum"},
        {"type": "deepfm"},
        {"type": "dlrm"},
        {"type": "wide_deep"},
        {"type": "logistic"},
    ],
    ids=lambda model: "-".join(map(str, model.values())),
)
def test_onnx_runtime_gives_what_predict_does(cistern, tmp_path, model):
    job = write_job(tmp_path / "job", train_rows=1500, eval_rows=300, users=900, model=model)
    for name in ("train.csv", "eval.csv"):
        with (job.parent / name).open("a") as file:
            file.write(ODD_ROWS if name == "eval.csv" else ODD_ROWS.replace("|never", "") * 20)
    run = cistern.train(job, {"cluster.servers": 2, "data.eval": None})
    expected = predictions(cistern, run.folder, job.parent / "eval.csv")
    served = run_onnx(export(cistern, run.folder, "onnx", "model.onnx"), read_columns(job.parent / "eval.csv"))
    assert expected.std() > 0.02
    assert np.abs(served - expected).max() < 1e-5


def test_onnx_with_two_kinds_of_label_a_shared_table_and_an_empty_one(cistern, tmp_path):
    tables = {"both": {"columns": ["user", "item"]}, "tags": {"admit_after": 1000}}
    data = {"label": ["label", "price"], "regression": ["price"], "dense": []}
    job = write_job(tmp_path / "job", train_rows=1000, data=data, tables=tables)
    run = cistern.train(job, {"data.eval": None})
    expected = predictions(cistern, run.folder, job.parent / "eval.csv")
    served = run_onnx(export(cistern, run.folder, "onnx", "model.onnx"), read_columns(job.parent / "eval.csv"))
    assert expected[:, 1].mean() > 1
    assert np.abs(served - expected).max() < 1e-5
    assert load_file(export(cistern, run.folder, "safetensors", "w"))["tags.values"].shape == (0, 4)
    assert read_tables(export(cistern, run.folder, "parquet", "p"))["tags"] == {}


def test_onnx_with_external_data_can_be_moved(cistern, trained, tmp_path):
    columns = read_columns(trained.folder.parent / "eval.csv")
    whole = run_onnx(export(cistern, trained.folder, "onnx", "whole.onnx"), columns)
    export(cistern, trained.folder, "onnx", "first/model.onnx", "--external-data")
    (tmp_path / "first").rename(tmp_path / "second")
    assert sorted(path.name for path in (tmp_path / "second").iterdir()) == ["model.onnx", "model.onnx.data"]
    assert np.array_equal(run_onnx(tmp_path / "second/model.onnx", columns), whole)


def test_the_documented_keys_are_those_of_the_tables(cistern, tmp_path):
    documented = re.findall(r"^\| `(.+)` \| (-?\d+) \|$", (ROOT / "docs/export.md").read_text(), re.MULTILINE)
    assert len(documented) >= 6
    assert {text: key_of(text) for text, _ in documented} == {text: int(key) for text, key in documented}
    assert key_of("") == PADDING
    job = write_job(tmp_path / "job")
    (job.parent / "train.csv").write_text(
        "label,price,user,item,tags\n" + "".join(f"1,0,{text},,\n" for text, _ in documented)
    )
    run = cistern.train(job, {"data.eval": None})
    keys = load_file(export(cistern, run.folder, "safetensors", "w"))["user.keys"]
    assert keys.tolist() == sorted({int(key) for _, key in documented})


def test_safetensors_and_parquet_hold_the_weights_that_predict_uses(cistern, trained):
    weights = load_file(export(cistern, trained.folder, "safetensors", "model.safetensors"))
    folder = export(cistern, trained.folder, "parquet", "tables")
    tables = read_tables(folder)
    assert sum(map(len, tables.values())) == trained.summary()["rows"]
    for name, rows in tables.items():
        assert weights.pop(f"{name}.keys").tolist() == list(rows)
        assert weights.pop(f"{name}.values").tolist() == list(rows.values())
    beside = load_file(folder / "tensors.safetensors")
    assert beside.keys() == weights.keys()
    assert all(np.array_equal(beside[name], weights[name]) for name in weights)

    columns = read_columns(trained.folder.parent / "eval.csv")
    pooled = [
        [np.mean([tables[name].get(key, [0] * 4) for key in cell or [PADDING]], 0) for cell in columns[name]]
        for name in ("user", "item", "tags")
    ]
    x = np.hstack([*pooled, np.log1p(columns["price"])[:, None]])
    crossed = x * (x @ weights["cross.weight"].T) + weights["cross.bias"] + x
    hidden = (x @ weights["linear1.weight"].T + weights["linear1.bias"]).clip(0)
    logit = np.hstack([crossed, hidden]) @ weights["output.weight"].T + weights["output.bias"]
    expected = predictions(cistern, trained.folder, trained.folder.parent / "eval.csv")
    assert np.abs(1 / (1 + np.exp(-logit)) - expected).max() < 1e-5


def apply_changes(tables, folder):
    """As docs/export.md says. Returns the number of rows that it removed."""
    removed = 0
    for entry in json.loads((folder / "export.json").read_text())["tables"]:
        rows = tables[entry["name"]] | read_rows(folder / entry["file"])
        live = pq.read_table(folder / entry["live"])["key"].to_pylist() if "live" in entry else rows
        tables[entry["name"]] = {key: rows[key] for key in live}
        removed += len(rows) - len(live)
        assert len(live) == entry["total_rows"]
    return removed


def test_changes_keep_a_copy_current_under_async_a_resume_and_expiry(cistern, tmp_path):
    job = write_job(tmp_path / "job", users=3000, tables={"user": {"expire_after": 40}})
    settings = {"data.eval": None, "train.ramp_steps": 0, "checkpoint.every_steps": 15, "checkpoint.keep": 100}
    cistern.train(job, settings | roles(3, 3, 1) | {"train.max_steps": 80})
    run = cistern.train(job, settings | roles(2, 2, 1) | {"train.max_steps": 160}, "--resume")
    checkpoints = {step_of(path): path for path in (run.folder / "checkpoints").iterdir()}
    steps = sorted(checkpoints)
    assert 80 in steps and steps[-1] == 160

    copy = read_tables(export(cistern, run.folder, "parquet", "base", "--step", steps[0]))
    removed = 0
    for since, step in zip(steps, steps[1:], strict=False):
        shutil.rmtree(checkpoints[since])
        removed += apply_changes(
            copy, export(cistern, run.folder, "parquet", f"d{step}", "--step", step, "--since", since)
        )
        assert copy == read_tables(export(cistern, run.folder, "parquet", f"w{step}", "--step", step))
    assert removed > 1000


def test_in_sync_the_changes_are_exactly_the_rows_that_differ(cistern, tmp_path):
    job = write_job(tmp_path / "job", users=3000, train={"mode": "sync"})
    settings = {"data.eval": None}
    cistern.train(job, settings | {"train.max_steps": 100})
    run = cistern.train(job, settings | {"train.max_steps": 108}, "--resume")
    before = read_tables(export(cistern, run.folder, "parquet", "before", "--step", 100))
    after = read_tables(export(cistern, run.folder, "parquet", "after"))
    changes = read_tables(export(cistern, run.folder, "parquet", "changes", "--since", 100))
    assert changes == {
        name: {key: row for key, row in after[name].items() if before[name].get(key) != row} for name in after
    }
    assert 0 < len(changes["user"]) <= 8 * 32
    assert not any(read_tables(export(cistern, run.folder, "parquet", "none", "--since", 108)).values())

    # The run goes back behind a damaged checkpoint.
    (run.folder / "checkpoints/step-0000000108/manifest").write_text("damaged")
    assert "manifest" in cistern.run("export", run.folder, "--format", "onnx", "--out", "m", expect=1).err
    cistern.train(job, settings | {"train.max_steps": 120}, "--resume")
    refusal = cistern.run("export", run.folder, "--format", "parquet", "--out", "late", "--since", 108, expect=2)
    assert "went back behind step 108" in refusal.err


def test_names_stay_text(cistern, tmp_path):
    names = {"../up": "user", "_a b/é": "item", "x" * 400: "tags"}
    job = write_job(
        tmp_path / "job", train_rows=100, tables={name: {"columns": [column]} for name, column in names.items()}
    )
    run = cistern.train(job, {"data.eval": None})
    folder = export(cistern, run.folder, "parquet", "out/tables")
    assert read_tables(folder).keys() == names.keys()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["tables"]
    assert (folder / "%2E.%2Fup.parquet").exists()
    only = load_file(export(cistern, run.folder, "safetensors", "w", "--only", "_a b/é", "--only", "output.bias"))
    assert only.keys() == {"_a b/é.keys", "_a b/é.values", "output.bias"}


def test_a_failed_write_leaves_the_earlier_file(cistern, trained, tmp_path):
    (tmp_path / "model.onnx").write_text("earlier")
    limited = ["-c", 'trap "" XFSZ; ulimit -f 8; exec "$@"', "-", cistern.binary]
    arguments = ["export", trained.folder, "--format", "onnx", "--out", "model.onnx", "--overwrite"]
    assert "File too large" in cistern.run(*limited, *arguments, binary="/bin/bash", expect=1).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "output", "tmp"]
    assert (tmp_path / "model.onnx").read_text() == "earlier"


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data"])
def test_a_file_is_replaced_only_when_asked(cistern, trained, tmp_path, name):
    (tmp_path / name).write_bytes(b"earlier")
    arguments = ["export", trained.folder, "--format", "onnx", "--out", "model.onnx", "--external-data"]
    assert f"{name} exists; add --overwrite" in cistern.run(*arguments, expect=2).err
    assert (tmp_path / name).read_bytes() == b"earlier"
    cistern.run(*arguments, "--overwrite")
    assert (tmp_path / name).read_bytes() != b"earlier"


def test_a_checkpoint_of_version_1_exports(cistern):
    weights = load_file(export(cistern, ROOT / "tests/ps/store/fixtures/version-1", "safetensors", "w"))
    assert any(name.endswith(".keys") and len(array) for name, array in weights.items())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["parquet", "--out", "new", "--since", "100000"], "--since 100000 is after step"),
        (["safetensors", "--out", "new", "--since", "1"], "--since goes with --format parquet"),
        (["safetensors", "--out", "new", "--only", "usr"], "the nearest is 'user'"),
        (["onnx", "--out", "new", "--only", "user"], "leave out --only"),
        (["onnx", "--out", "used"], "no regular file"),
        (["parquet", "--out", "used"], "no empty folder"),
        (["parquet", "--out", "used", "--overwrite"], "replaces only a file"),
        (["safetensors", "--out", "used/mine"], "add --overwrite"),
        (["onnx", "--out", "used/mine/model.onnx"], "cannot write"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(cistern, trained, tmp_path, options, message):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/mine").write_text("kept")
    assert message in cistern.run("export", trained.folder, "--format", *options, expect=2).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["output", "tmp", "used"]
    assert (tmp_path / "used/mine").read_text() == "kept"
