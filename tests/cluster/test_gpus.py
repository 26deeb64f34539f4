"""The real commands on emulated GPUs. docs/gpus.md says what the emulation checks by itself."""

import json
import re
import shutil
import signal
from collections import defaultdict
from pathlib import Path

import pytest
from footprint import memory_of
from harness import BINARY, ENDLESS, Cistern, overrides, wait_until, write_job

EMULATED = BINARY.with_name("cistern-emulated")
SYNC = {"train.mode": "sync", "cluster.trainers": 1, "cluster.evaluators": 1, "evaluation.every_steps": 0}
GROUP = {"cluster.gpus_per_trainer": 3}


@pytest.fixture
def gpus(tmp_path):
    """Runs commands on 4 GPUs."""
    environment = {
        "CISTERN_EMULATED_GPUS": "4",
        "CISTERN_EMULATED_LOG": str(tmp_path / "gpus.jsonl"),
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }
    with Cistern(tmp_path, EMULATED, environment) as commands:
        yield commands


@pytest.fixture(scope="module")
def small_job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("small"), train_rows=650, eval_rows=200)


def events(gpus):
    path = gpus.folder / "gpus.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def faults_fired(gpus):
    return sum(event["event"] == "fault" for event in events(gpus))


def fault(gpus, name, once=False):
    return {"CISTERN_EMULATED_FAULT": name} | (
        {"CISTERN_EMULATED_FAULT_ONCE": str(gpus.folder / "fired")} if once else {}
    )


# No size is a multiple of a block, some cells are empty, and splits end in short batches.
ODD_SIZES = SYNC | {
    "train.batch_size": 37,
    "train.epochs": 5,
    "model.embedding_dim": 5,
    "model.mlp": [19, 7],
    "model.cross_layers": 2,
    "model.dropout": 0.1,
}


@pytest.fixture(scope="module")
def on_cpu(small_job, tmp_path_factory):
    with Cistern(tmp_path_factory.mktemp("cpu"), EMULATED) as commands:
        run = commands.train(small_job, ODD_SIZES, "--devices", "cpu")
        return run.summary(), run.predictions(small_job.parent / "eval.csv", "--devices", "cpu")


@pytest.mark.parametrize("devices", ["cuda:0", "cuda:1,2,3"], ids=["one", "group"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("fp16", 0.01), ("bf16", 0.03)])
def test_training_matches_the_cpu(gpus, small_job, on_cpu, devices, precision, tolerance):
    """The tolerance is for the mean difference between probabilities; a fifth of it is for the log loss."""
    settings = ODD_SIZES | {"train.precision": precision} | (GROUP if "," in devices else {})
    run = gpus.train(small_job, settings, "--devices", devices)
    summary, expected = on_cpu
    assert {event["device"] for event in events(gpus)} == set(map(int, devices[5:].split(",")))
    assert "NUMA node" in run.log()
    assert run.summary()["samples"] == 5 * 650
    assert summary["eval"]["auc"] > 0.65
    assert run.summary()["eval"]["logloss"] == pytest.approx(summary["eval"]["logloss"], abs=tolerance / 5)
    actual = run.predictions(small_job.parent / "eval.csv")
    differences = [abs(float(a) - float(b)) for a, b in zip(actual, expected, strict=True)]
    print(f"mean difference {sum(differences) / len(differences):.1e}")
    assert 0 < sum(differences) / len(differences) < tolerance


def test_bf16_on_the_wire_changes_little(gpus, small_job, on_cpu):
    run = gpus.train(small_job, ODD_SIZES | {"train.wire_precision": "bf16"}, "--devices", "cpu")
    assert 0 < abs(run.summary()["eval"]["logloss"] - on_cpu[0]["eval"]["logloss"]) < 0.006


@pytest.mark.parametrize("evaluations", [8, pytest.param(200, marks=pytest.mark.long)])
def test_every_gpu_evaluates_and_is_left_empty(gpus, job, evaluations):
    budget = 2 << 20
    settings = {
        "cluster.trainers": 1,
        "evaluation.every_steps": 5,
        "evaluation.memory": budget,
        "checkpoint.keep_best": False,
    }
    run = gpus.start_training(job, ENDLESS | settings)

    def host_memory_after(count):
        done = lambda: (run.folder / "metrics.jsonl").exists() and len(run.records("eval")) >= count  # noqa: E731
        run.process.until(done, f"{count} evaluations", 900)
        members = [member for member in run.status()["members"] if member["role"] in ("evaluator", "server")]
        return {member["pid"]: memory_of(member["pid"], "RssAnon") >> 10 for member in members}

    early, late = host_memory_after(evaluations // 4), host_memory_after(evaluations)
    (trainer,) = run.pids("trainer")
    run.process.signal(signal.SIGINT)
    run.wait(128 + signal.SIGINT)
    print(f"resident KiB: {[(early.get(pid), late[pid]) for pid in late]}")
    assert len(late) == 5
    assert all(late[pid] < early[pid] + 2048 for pid in early)
    assert all(record["samples"] == 1000 for record in run.records("eval"))
    assert max(record["evaluators"] for record in run.records("eval")) == 4

    # Stopping may kill the last process on each GPU. Every other one has given all back before the next begins.
    scorers = defaultdict(list)
    for event in events(gpus):
        if event["pid"] != trainer:
            assert event["pid"] not in late and event["bytes"] <= budget
            scorers[event["device"]].append(event)
    assert sorted(scorers) == [0, 1, 2, 3]
    for history in scorers.values():
        ends = [before for before, after in zip(history, history[1:], strict=False) if before["pid"] != after["pid"]]
        assert len(ends) >= evaluations // 2
        assert all(end["bytes"] == 0 for end in ends)


def test_one_evaluator_command_serves_every_gpu_and_opens_no_training_file(gpus, small_job):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    run = gpus.start_coordinator(small_job, *overrides({"evaluation.every_steps": 0}))
    address = run.address()
    trace = gpus.folder / "opened.txt"
    follow = ["-f", "-qq", "-e", "trace=%file", "-o", trace]
    evaluator = gpus.start(*follow, EMULATED, "evaluator", "--coordinator", address, binary="strace")
    gpus.start_member("server", address)
    run.wait_for(lambda status: sum(member["state"] == "idle" for member in status["members"]) == 4, "4 evaluators")
    assert not events(gpus), "an idle evaluator has a context"
    gpus.start_member("trainer", address, "--devices", "cpu")
    assert run.wait().summary()["eval"]["samples"] == 200
    evaluator.wait()
    assert "eval.csv" in trace.read_text() and "train.csv" not in trace.read_text()
    assert {event["device"] for event in events(gpus)} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("environment", "settings", "message"),
    [
        ({"CISTERN_EMULATED_CAPABILITY": "61"}, {}, "compute capability 6.1"),
        ({"CISTERN_EMULATED_FAULT": "old_driver"}, {}, "update the driver"),
        ({"CISTERN_EMULATED_FAULT": "missing_library:libcublasLt"}, {}, "cannot load libcublasLt"),
        ({"CISTERN_EMULATED_FAULT": "missing_library:libnccl"}, GROUP, "cannot load libnccl"),
        ({"CISTERN_EMULATED_CAPABILITY": "75"}, {"train.precision": "bf16"}, "bf16 needs compute capability 8.0"),
        (
            {"CISTERN_EMULATED_MEMORY": "2GiB"},
            {"train.batch_size": 10**6, "evaluation.memory": "1700MiB"},
            "the largest batch that fits is",
        ),
        ({"CUDA_VISIBLE_DEVICES": "3"}, {}, "cannot use cuda:1"),
    ],
    ids=["architecture", "driver", "cublas", "nccl", "precision", "memory", "absent"],
)
def test_what_cannot_work_is_refused(gpus, small_job, environment, settings, message):
    run = gpus.train(small_job, settings, "--devices", "cuda:0,1,2", env=environment, expect=2)
    assert message in run.result.err


@pytest.mark.parametrize(
    ("injected", "settings", "message"),
    [
        ("allocation:9", {}, r"batch \d+ of split \d+: cuda:0: allocating .* out of memory"),
        ("illegal_address:300", {}, r"batch \d+ of split \d+: cuda:0: .*\(operation \d+ .* illegal memory access"),
        ("illegal_address:900", GROUP, r"cuda:\d: .* illegal memory access"),
        ("failed_collective:50", GROUP, "the NCCL group forms again"),
        pytest.param("hung_collective:50", GROUP, "forms again: the group waited", marks=pytest.mark.long),
    ],
)
def test_training_outlives_one_fault(gpus, small_job, injected, settings, message):
    run = gpus.train(small_job, SYNC | settings, env=fault(gpus, injected, once=True))
    assert faults_fired(gpus) == 1
    assert re.search(message, run.log())
    assert run.summary()["samples"] == 650


def test_a_fault_that_repeats_fails_the_job(gpus, small_job):
    run = gpus.train(small_job, SYNC, env=fault(gpus, "illegal_address:20"), expect=1)
    assert faults_fired(gpus) == 4
    assert re.search(r"after 3 restarts.* batch \d+ of split \d+: cuda:0: .* illegal memory access", run.result.err)


@pytest.mark.parametrize(
    ("injected", "message"),
    [("allocation:3", "scoring goes on with 16 rows"), ("illegal_address:9", "illegal memory access")],
)
def test_an_evaluation_outlives_one_fault(gpus, small_job, injected, message):
    gpus.train(small_job, SYNC, "--devices", "cpu")
    healthy = gpus.run("eval", "run").json()
    result = gpus.run("eval", "run", env=fault(gpus, injected, once=True))
    assert faults_fired(gpus) == 1
    assert message in result.err
    assert result.json() == healthy


def test_an_exclusive_evaluation_finds_the_trainers_memory_released(gpus, small_job):
    settings = {
        "evaluation.exclusive": True,
        "evaluation.memory": "14GiB",
        "evaluation.every_steps": 20,
        "train.epochs": 5,
    }
    run = gpus.train(small_job, settings, "--devices", "cuda:0")
    assert len(run.records("eval")) > 2 and run.summary()["samples"] == 5 * 650
    context = 1 << 20
    trainer, held = events(gpus)[0]["pid"], defaultdict(int)
    for event in events(gpus):
        held[event["pid"]] = event["bytes"]
        if event["pid"] != trainer and event["event"] == "allocate":
            assert held[trainer] <= context


def test_check_prints_the_plan_of_each_gpu_and_server(gpus, small_job):
    out = gpus.run("check", small_job, "--devices", "best:2").out
    assert len(re.findall(r"^cuda:\d .* training takes .* evaluation takes .* 32 rows at a time$", out, re.M)) == 2
    assert "the server: about" in out
    assert not events(gpus)


def test_doctor_probes_each_gpu_and_says_what_to_do(gpus):
    out = gpus.run("doctor").out
    assert len(re.findall(r"^ok +cuda:\d: .* probe kernel", out, re.M)) == 4
    out = gpus.run("doctor", env={"CISTERN_EMULATED_CAPABILITY": "61"}, expect=1).out
    assert re.search(r"problem +cuda:0: .*6\.1.*\n +-> build with CUDA 12", out)
    out = gpus.run("doctor", "--devices", "cuda:0", env=fault(gpus, "old_driver"), expect=1).out
    assert "-> update the driver" in out


def test_doctor_tries_the_coordinator(cistern):
    run = cistern.start_coordinator()
    address = run.address()
    assert re.search(r"^ok +coordinator: ", cistern.run("doctor", "--coordinator", address).out, re.M)
    run.process.signal(signal.SIGSTOP)
    assert re.search(
        r"^problem +coordinator: .*\n +-> ", cistern.run("doctor", "--coordinator", address, expect=1).out, re.M
    )


def test_the_shipped_binary_needs_no_nvidia_library(cistern, small_job):
    run = cistern.start_training(small_job, ENDLESS)
    run.wait_for_step(5)
    trainer = wait_until(lambda: run.pids("trainer"), "a trainer")[0]
    assert not re.search(r"libcudart|libcublas|libnccl", Path(f"/proc/{trainer}/maps").read_text())
    assert "devices: cpu; " in run.log()
