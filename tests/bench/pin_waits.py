"""Times pushes to a real server that trains `light` in memory, with and without pins back to back.

The tables are those of large_tables.py: 21 million rows. docs/large-tables.md has the figures.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trials
from large_tables import PRESETS, SECONDS_PER_RUN, Bench, run


def measure(bench: Bench, pins: bool, seconds: int) -> dict[str, float]:
    settings: dict[str, object] = {
        "data.train": str(bench.data / "train-*.parquet"),
        "train.max_lag": 10**6,  # The probe's pushes count as steps.
        "checkpoint.every_steps": int(pins),
    }
    if pins:
        settings |= {"data.eval": str(bench.data / "eval.parquet"), "evaluation.every_steps": 1}
        settings |= {"evaluation.max_samples": 20_000, "checkpoint.keep_best": False}
    shutil.rmtree(bench.out, ignore_errors=True)
    log = bench.folder / "output"
    with log.open("w") as output:
        launcher = subprocess.Popen(bench.command(bench.out, 10**9, settings), stdout=output, stderr=output)
    try:
        give_up = time.monotonic() + SECONDS_PER_RUN
        while not bench.records():
            if launcher.poll() is not None or time.monotonic() > give_up:
                sys.exit(f"{log.read_text()}error: the training did not start")
            time.sleep(0.1)
        address = (bench.out / "coordinator.address").read_text()
        waits = json.loads(run(bench.binary.with_name("push_wait_bench"), address, seconds))
    finally:
        launcher.kill()
        launcher.wait()
    checkpoints = (bench.out / "train.log").read_text().count("checkpoint of step")
    evaluations = sum(record["kind"] == "eval" for record in bench.records())
    if pins and min(checkpoints, evaluations) < 2:
        sys.exit(f"error: only {checkpoints} checkpoints and {evaluations} evaluations ran; raise --seconds")
    return waits | {"checkpoints": checkpoints, "evaluations": evaluations}


def main() -> int:
    parser = trials.Options(__doc__, repeats=3, has_job=False)
    parser.add_count("--seconds", 50, "of a run")
    parser.add_argument("--folder", type=Path, help="keep the filled tables here for the next call; needs 15 GB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="pin-waits-", dir=arguments.binary.parent) as temporary:
        bench = Bench(arguments.binary.resolve(), (arguments.folder or Path(temporary)).resolve(), PRESETS["light"])
        bench.fill()
        arms = {
            "nothing": lambda: measure(bench, False, arguments.seconds),
            "pins": lambda: measure(bench, True, arguments.seconds),
        }
        results = trials.interleave(arms, arguments.repeats)
    columns = {"Checkpoints": ["checkpoints"], "Evaluations": ["evaluations"]}
    columns |= {"Median, ms": ["median", ".1f"], "99th percentile": ["p99"], "Longest": ["longest"]}
    trials.print_runs("Pushes beside a trainer.", results, columns)
    if trials.exit_status(results):
        return 1
    added = results["pins"].median("longest") - results["nothing"].median("longest")
    trials.print_targets(trials.Target("Milliseconds that pins add to the longest wait", added, ".0f", most=50))
    return 0


if __name__ == "__main__":
    sys.exit(main())
