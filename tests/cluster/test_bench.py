"""`cistern bench`."""

import json
import math
import signal

import pytest
import yaml
from harness import ROOT

ENDLESS = ["--max-steps", 10**9]
STAGES = ["read", "pull", "compute", "push"]

# Its trainer starts a process that would outlive it.
OWN_CODE = """
import subprocess

import numpy as np


def train(job):
    subprocess.Popen(["sleep", "170"])
    table = job.client.table("rows", 4, optimizer={"type": "sgd"})
    print("settings", job.settings)
    for batch in job.dataset(range(1000)):
        job.client.push(rows=[(table, batch.indices, np.ones((len(batch.indices), 4), np.float32))], batch=batch)
"""


def own_job(cistern, **keys):
    (cistern.folder / "own.py").write_text(OWN_CODE)
    job = {"train": {"entry": "own:train"}, "cluster": {"trainers": 2}} | keys
    (cistern.folder / "own.yaml").write_text(yaml.safe_dump(job))
    return "own.yaml"


def read_log(folder, name, verdict):
    """The text and the JSON of the only log in `folder`."""
    assert [path.name for path in folder.glob("*_bs*")] == [name]
    *lines, figures, last = (folder / name).read_text().splitlines()
    assert last == f"{name.rsplit('_', 4)[0]}, {verdict}"
    return "\n".join(lines), json.loads(figures)


def await_training(cistern, process):
    process.until(lambda: any("samples/s" in log.read_text() for log in cistern.folder.glob("*_bs*")), "its steps")


@pytest.fixture(autouse=True)
def leaves_no_files(cistern):
    """`Process.wait` checks that it leaves no process."""
    cistern.env.pop("TRAIN_LOG_DIR", None)
    yield
    assert not list(cistern.temporary.iterdir())


def test_the_defaults_give_every_figure_in_the_log_and_as_json(cistern):
    result = cistern.run("bench", "light")
    text, figures = read_log(cistern.folder, "light_sp_bs64_fp32_0", "SUCCESS")
    assert figures == result.json()
    assert result.err.endswith("light, SUCCESS\n")
    wanted = {"mode": "sp", "batch_size": 64, "precision": "fp32", "gpus": 0, "steps": 500, "status": "succeeded"}
    assert {key: figures[key] for key in wanted} == wanted
    assert 100 <= figures["warmup_steps"] < 500
    assert figures["samples_per_second"] * figures["seconds"] == pytest.approx(64 * (500 - figures["warmup_steps"]))
    assert 0 < figures["loss"] < 2 * math.log(2)
    steps = figures["step_seconds"]
    assert 0 < steps["p50"] <= steps["p90"] <= steps["p99"]
    assert all(figures["stage_seconds"][stage] > 0 for stage in STAGES)
    dense_bytes = 4 * 64 * (26 * 16 + 13)  # Of the first layer, which travels each way at every step.
    for way in ("bytes_sent", "bytes_received"):
        assert dense_bytes / 2 < figures[way] / figures["batches"] < 10 * dense_bytes
    assert all(2**20 < figures["peak_memory_bytes"][role] < 2**32 for role in ("server", "trainer"))
    for name in ("samples_per_second", "step_seconds.p99", "stage_seconds.pull", "peak_memory_bytes.server"):
        assert f"\n{name}: " in text
    assert "cistern bench light" in text.splitlines()[0]
    assert all(f"{role}[" in text for role in ("coordinator", "server"))


def test_options_beat_set_and_name_the_log_in_its_folder(cistern, job):
    logs = cistern.folder / "new/logs"
    options = ["--mode", "mp", "--batch-size", 16, "--precision", "bf16", "--max-steps", 300]
    settings = ["--set", "cluster.servers=2", "--set", "train.batch_size=8", "--set", "name=../a b\\nc"]
    result = cistern.run("bench", job, *options, *settings, env={"TRAIN_LOG_DIR": str(logs)})
    _, figures = read_log(logs, ".._a_b_nc_mp_bs16_bf16_0", "SUCCESS")
    assert (figures["steps"], figures["servers"], figures["name"]) == (300, 2, "../a b\\nc")
    assert "computes in fp32" in result.err
    assert not list(cistern.folder.glob("*_bs*"))


def test_a_model_type_is_timed_on_generated_data_and_replaces_an_older_log(cistern):
    (cistern.folder / "dlrm").mkdir()
    (cistern.folder / "dlrm_sp_bs8_fp32_0").write_text("an older log\n")
    cistern.run("bench", "dlrm", "--set", "train.batch_size=8", "--max-steps", 300)
    text, _ = read_log(cistern.folder, "dlrm_sp_bs8_fp32_0", "SUCCESS")
    assert "interaction" in text
    assert "older" not in text


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_own_code_is_timed_in_the_precision_that_the_log_names(cistern, precision):
    job = own_job(cistern, settings={"bf16": precision != "bf16"})
    cistern.run("bench", job, *(["--precision", "bf16"] if precision == "bf16" else []))
    text, figures = read_log(cistern.folder, f"own_sp_bs64_{precision}_0", "SUCCESS")
    assert f"settings {{'bf16': {precision == 'bf16'}}}" in text
    assert (figures["steps"], figures["trainers"]) == (500, 1)
    assert figures["step_seconds"]["p50"] > 0


@pytest.mark.long
def test_a_pytorch_example_is_timed(cistern):
    job = ROOT / "examples/image_classification/job.yaml"
    if not (ROOT / yaml.safe_load(job.read_text())["data"]["train"]).exists():
        pytest.skip("Fashion-MNIST is absent; ./run test --all installs it")
    cistern.run("bench", job, "--batch-size", 8, "--max-steps", 40)
    _, figures = read_log(cistern.folder, "image-classification_sp_bs8_fp32_0", "SUCCESS")
    assert figures["samples_per_second"] > 0
    assert figures["bytes_sent"] > 0


@pytest.mark.parametrize(
    ("words", "name", "reason"),
    [
        (["lite"], "lite_sp_bs64_fp32_0", "wide_deep"),
        (["light", "--set", "model.mlp=[0]"], "light_sp_bs64_fp32_0", "model.mlp"),
        (["light", "--max-steps", 1], "light_sp_bs64_fp32_0", "--max-steps"),
        (["light", "--timeout", "abc"], "light_sp_bs64_fp32_0", "--timeout must be a duration"),
        (["own.yaml", "--precision", "bf16"], "own_sp_bs64_bf16_0", "settings.bf16"),
    ],
)
def test_bad_input_ends_the_log_with_fail(cistern, words, name, reason):
    own_job(cistern)
    result = cistern.run("bench", *words, expect=2)
    _, figures = read_log(cistern.folder, name, "FAIL")
    assert figures["status"] == "failed"
    assert reason in figures["reason"]
    assert reason in result.err
    assert result.out == ""


@pytest.mark.parametrize(
    "fault",
    [
        ["--set", "foo=1"],
        ["--trace", "/nonexistent/x"],
        ["--set", "train.max_steps=0"],
        ["--timeout", "abc"],
        ["--devices", "abc"],
    ],
)
def test_a_failure_replaces_the_log_of_an_earlier_success(cistern, job, fault):
    named = job.with_name("other.yaml")
    named.write_text(yaml.safe_dump(yaml.safe_load(job.read_text()) | {"name": "clicks"}))
    assert cistern.run("bench", named, "--set", "train.max_steps=300").json()["steps"] == 300
    read_log(cistern.folder, "clicks_sp_bs64_fp32_0", "SUCCESS")
    cistern.run("bench", named, *fault, expect=2)
    read_log(cistern.folder, "clicks_sp_bs64_fp32_0", "FAIL")


def test_a_log_that_cannot_be_written_is_refused(cistern, job):
    result = cistern.run("bench", job, env={"TRAIN_LOG_DIR": str(job)}, expect=2)
    assert "TRAIN_LOG_DIR" in result.err


def test_the_timeout_ends_training(cistern, job):
    result = cistern.run("bench", job, *ENDLESS, "--timeout", "2s", expect=1)
    _, figures = read_log(cistern.folder, "job_sp_bs64_fp32_0", "FAIL")
    assert "--timeout" in figures["reason"]
    assert "--timeout" in result.err


def test_the_timeout_ends_code_that_hangs_as_it_loads(cistern):
    job = own_job(cistern)
    (cistern.folder / "own.py").write_text("import time\ntime.sleep(170)\n")
    cistern.run("bench", job, "--timeout", "1s", expect=1)
    assert "--timeout before training" in read_log(cistern.folder, "own_sp_bs64_fp32_0", "FAIL")[1]["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT, signal.SIGTERM])
def test_a_signal_ends_every_process_of_the_run(cistern, number):
    process = cistern.start("bench", own_job(cistern), *ENDLESS)
    await_training(cistern, process)
    assert ["sleep", "170"] in process.family().values()
    process.signal(number)
    assert process.wait(128 + number).out == ""
    assert f"signal {number:d}" in read_log(cistern.folder, "own_sp_bs64_fp32_0", "FAIL")[1]["reason"]


def test_a_signal_ends_the_generation_of_data(cistern):
    process = cistern.start("bench", "reference", *ENDLESS)
    process.until(lambda: list(cistern.folder.glob("*_bs*")), "its log")
    process.signal(signal.SIGINT)
    process.wait(128 + signal.SIGINT)
    text, _ = read_log(cistern.folder, "reference_sp_bs64_fp32_0", "FAIL")
    assert "coordinator[" not in text
