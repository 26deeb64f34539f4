"""Keeps a small run of today's checkpoint format in fixtures/, with what every later build must make of it.

    ./run python tests/compatibility/make_fixture.py

The run is stopped within its first epoch, so that a resume needs the optimizers' state, the ledgers, the data's
fingerprint and the order of the batches. A format that has its fixture is refused.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "cluster"))

from harness import Cistern, write_job  # noqa: E402

FIXTURES = Path(__file__).with_name("fixtures")
SECTIONS = {
    "model": {"type": "dcn", "batch_norm": True, "dropout": 0.1, "mlp": [8]},
    # The gradient of the bias before batch_norm is only rounding, which differs between processors. With a tiny
    # epsilon, Adam would turn it into whole steps.
    "optimizer": {"lr": 0.01, "epsilon": 1e-3},
    "tables": {"user": {"optimizer": {"type": "adagrad", "lr": 0.1}}, "item": {"admit_after": 2}},
    "train": {"mode": "sync", "batch_size": 8, "epochs": 2, "sync_width": 2},
    "evaluation": {"every_steps": 0},
    "cluster": {"servers": 2, "shards": 4},
}


def format_of(run):
    [manifest] = run.glob("checkpoints/*/manifest")
    return int.from_bytes(manifest.read_bytes()[8:12], "little")


def outcome_of(cistern):
    """What users get from the newest checkpoint in `run`."""
    scores = cistern.run("eval", "run", "--data", "eval.csv").json()
    return {
        "scores": {name: scores[name] for name in ("step", "samples", "logloss", "unseen_key_share")},
        "predictions": [float(line) for line in cistern.run("predict", "run", "--data", "eval.csv").out.split()],
    }


def make(folder):
    job = write_job(folder, train_rows=203, eval_rows=20, users=60, **SECTIONS)
    with Cistern(folder) as cistern:
        run = cistern.train(job, {"train.max_steps": 12})
        kept = FIXTURES / f"format-{format_of(run.folder)}"
        if kept.exists():
            sys.exit(f"error: {kept} exists; a fixture is made once, when its format is new")
        shutil.copytree(run.folder / "checkpoints", kept / "run/checkpoints")
        expected = {"stored": outcome_of(cistern)}
        cistern.train(job, {}, "--resume")
        expected["resumed"] = outcome_of(cistern)
    for name in ("job.yaml", "train.csv", "eval.csv"):
        shutil.copy(folder / name, kept)
    (kept / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    print(kept)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="cistern-") as temporary:
        make(Path(temporary))
