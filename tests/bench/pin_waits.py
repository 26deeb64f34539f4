"""Times pushes to a real server that trains `light` in memory, with and without pins back to back.

The tables are those of large_tables.py: 21 million rows. docs/large-tables.md has the figures.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from large_tables import PRESETS, SECONDS_PER_RUN, Bench, run

# The samples of one evaluation. Short ones make the most pins; long ones keep the evaluator reading beside a checkpoint.
CASES = {"none": 0, "short": 20_000, "long": 1_000_000}


def measure(bench: Bench, case: str, seconds: int) -> str:
    pins = CASES[case] > 0
    settings: dict[str, object] = {
        "data.train": str(bench.data / "train-*.parquet"),
        "train.max_lag": 10**6,  # The probe's pushes count as steps.
        "checkpoint.every_steps": int(pins),
    }
    if pins:
        settings |= {"data.eval": settings["data.train"], "evaluation.every_steps": 1}
        settings |= {"evaluation.max_samples": CASES[case], "checkpoint.keep_best": False}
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
    times = " | ".join(f"{waits[figure]:.1f}" for figure in ("median", "p99", "longest"))
    return f"| {case} | {checkpoints} | {evaluations} | {waits['pushes']:,} | {times} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/release/bin/cistern"))
    parser.add_argument("--seconds", type=int, default=60, help="the length of each run (default: 60)")
    parser.add_argument("--case", choices=CASES, action="append", help="only this one; may be repeated")
    parser.add_argument("--folder", type=Path, help="keep the filled tables here for the next call; needs 15 GB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="pin-waits-", dir=arguments.binary.parent) as temporary:
        bench = Bench(arguments.binary.resolve(), (arguments.folder or Path(temporary)).resolve(), PRESETS["light"])
        bench.fill()
        print("| Case | Checkpoints | Evaluations | Pushes | Median, ms | 99th percentile | Longest |")
        print("|---" * 7 + "|")
        for case in arguments.case or CASES:
            print(measure(bench, case, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
