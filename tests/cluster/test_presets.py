"""`cistern generate` and `cistern bench`."""

import math
import signal

import pytest
import yaml


def generate(cistern, out, *arguments):
    return cistern.folder / cistern.run("generate", "--out", out, *arguments).out.strip()


def test_generated_data_is_decided_by_its_options(cistern):
    changes = [[], [], ["--seed", 2], ["--keys", 2600], ["--exponent", 1.5]]
    jobs = [generate(cistern, f"data-{i}", "--rows", 500, *change) for i, change in enumerate(changes)]
    contents = [b"".join(path.read_bytes() for path in job.parent.glob("train-*.parquet")) for job in jobs]
    assert contents[0] == contents[1]
    assert len(set(contents)) == len(changes) - 1


def test_the_light_preset_can_be_learned(cistern):
    job = generate(cistern, "data", "--preset", "light", "--rows", 40_000)
    summary = cistern.train(job, {"train.batch_size": 256, "evaluation.every_steps": 0}).summary()
    assert summary["samples"] == 40_000
    assert summary["eval"]["auc"] > 0.6


def test_the_reference_preset_is_the_reference_model(cistern):
    path = generate(cistern, "data", "--preset", "reference", "--rows", 100)
    job = yaml.safe_load(path.read_text())
    assert (len(job["data"]["sparse"]), job["train"]["batch_size"]) == (91, 12_000)
    assert [job["model"][key] for key in ("embedding_dim", "cross_layers", "mlp")] == [16, 6, [1024, 1024]]
    assert cistern.train(path).summary()["samples"] == 100


@pytest.mark.parametrize("model", ["light", "job"])
def test_bench_prints_a_rate(cistern, job, model):
    options = ["--batch-size", 64, "--max-steps", 300, "--mode", "mp", "--precision", "fp32", "--devices", "cpu"]
    result = cistern.run("bench", job if model == "job" else model, *options, "--set", "cluster.servers=2").json()
    assert (result["batch_size"], result["steps"], result["servers"]) == (64, 300, 2)
    assert 0 < result["warmup_steps"] < 300
    assert result["samples_per_second"] > 0
    assert 0 < result["loss"] < 2 * math.log(2)
    assert not list(cistern.temporary.iterdir())


def test_bench_gives_up_at_its_timeout(cistern, job):
    result = cistern.run("bench", job, "--max-steps", 10**9, "--timeout", "1s", expect=1)
    assert "--timeout" in result.err
    assert result.out == ""
    assert not list(cistern.temporary.iterdir())


def test_a_bench_that_is_interrupted_leaves_no_data(cistern):
    process = cistern.start("bench", "light", "--max-steps", 10**6)
    process.until(lambda: list(cistern.temporary.glob("*/data")), "its data")
    process.signal(signal.SIGINT)
    process.wait(128 + signal.SIGINT)
    assert not list(cistern.temporary.iterdir())
