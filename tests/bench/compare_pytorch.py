"""Compares the training speed of Cistern and of single-process PyTorch (pytorch_peer.py) on the CPU.

Both train the same generated job, in turns, on the cores that this process may use; narrow those with taskset. Rates
and losses leave out the warm-up steps. Close losses show that both did the same work: they are not equal, since first
weights and batch order differ and Cistern's updates are asynchronous.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SECONDS_PER_RUN = 1800
# Without these glibc unmaps each large tensor when it is freed, and PyTorch pays for the page faults at every step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@dataclass
class Preset:
    batch_size: int
    steps: int


PRESETS = {"light": Preset(batch_size=4096, steps=400), "reference": Preset(batch_size=12000, steps=25)}


def run(*command: object, environment: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | (environment or {})
    result = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=SECONDS_PER_RUN)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}error: {' '.join(words)} ended with status {result.returncode}")
    return result.stdout


def measure(binary: Path, name: str, steps: int, repeats: int) -> tuple[list[dict], list[dict]]:
    """The reports of Cistern's runs and of PyTorch's."""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory(prefix="cistern-bench-") as folder:
        run(binary, "generate", "--preset", name, "--rows", steps * PRESETS[name].batch_size, "--out", folder)
        job = [Path(folder) / "job.yaml", "--max-steps", steps]
        peer = [sys.executable, Path(__file__).with_name("pytorch_peer.py"), *job]
        for repeat in range(repeats):
            ours.append(json.loads(run(binary, "bench", *job)))
            warmup = ["--warmup-steps", ours[-1]["warmup_steps"]]
            theirs.append(json.loads(run(*peer, *warmup, environment=KEEP_FREED_MEMORY)))
            print(f"{name} {repeat + 1}/{repeats}: Cistern {ours[-1]}, PyTorch {theirs[-1]}", file=sys.stderr)
    return ours, theirs


def median(reports: list[dict], figure: str) -> float:
    return statistics.median(report[figure] for report in reports)


def rate_cell(reports: list[dict]) -> str:
    rates = [report["samples_per_second"] for report in reports]
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def table_row(name: str, steps: int, ours: list[dict], theirs: list[dict]) -> str:
    ratio = median(ours, "samples_per_second") / median(theirs, "samples_per_second")
    losses = f"{median(ours, 'loss'):.4f} | {median(theirs, 'loss'):.4f}"
    return f"| `{name}` | {steps} | {rate_cell(ours)} | {rate_cell(theirs)} | {ratio:.2f} | {losses} |"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/release/bin/cistern"))
    parser.add_argument("--preset", choices=PRESETS, help="only this one")
    parser.add_argument("--steps", type=positive, help="steps in a run, warm-up included")
    parser.add_argument("--repeats", type=positive, default=3, help="runs of each side (default: 3)")
    arguments = parser.parse_args()

    rows = []
    for name in [arguments.preset] if arguments.preset else PRESETS:
        steps = arguments.steps or PRESETS[name].steps
        rows.append(table_row(name, steps, *measure(arguments.binary.resolve(), name, steps, arguments.repeats)))
    print(f"Samples a second on {len(os.sched_getaffinity(0))} cores: median (range) of {arguments.repeats}.\n")
    print("| Preset | Steps | Cistern | PyTorch | Ratio | Cistern's loss | PyTorch's loss |")
    print("|---|---|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
