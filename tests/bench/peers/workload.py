"""What all peers train: a job that `cistern generate` wrote, from the same first weights and in the same order.

A peer gets a head start. Before the clock starts, the data is in memory, its ids are row numbers, and every row exists.
What is timed is deduplication, both passes and the optimizers. It prints what `cistern bench` prints.
"""

import argparse
import itertools
import json
import os
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

CORES = len(os.sched_getaffinity(0))
EMBEDDING_SPREAD = 0.01
ADAGRAD_EPSILON = 1e-10


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("job", type=Path)
    parser.add_argument("--max-steps", type=int, required=True)
    parser.add_argument("--warmup-steps", type=int, required=True, help="steps that are left out of the figures")
    parser.add_argument("--compile", action="store_true", help="compile the dense model, during the warm-up")
    return parser


def weight_shapes(job):
    """Of the dense model, by name. `mlp` and `output` are matrices of (units, inputs)."""
    model = job["model"]
    width = len(job["data"]["sparse"]) * model["embedding_dim"] + len(job["data"]["dense"])
    shapes = {f"cross{layer}": (1, width) for layer in range(model["cross_layers"])}
    for layer, (inputs, units) in enumerate(itertools.pairwise([width, *model["mlp"]])):
        shapes[f"mlp{layer}"] = (units, inputs)
    return shapes | {"output": (1, model["mlp"][-1] + (width if model["cross_layers"] else 0))}


class Workload:
    def __init__(self, arguments):
        if not 0 < arguments.warmup_steps < arguments.max_steps:
            raise SystemExit("error: --warmup-steps must be above 0 and below --max-steps")
        self.steps, self.warmup_steps = arguments.max_steps, arguments.warmup_steps
        self.job = job = yaml.safe_load(arguments.job.read_text())
        if (job["optimizer"]["type"], job["sparse_optimizer"]["type"]) != ("adam", "adagrad"):
            raise SystemExit(f"error: {arguments.job} must use Adam for dense weights and Adagrad for rows")
        self.dense_lr, self.sparse_lr = job["optimizer"]["lr"], job["sparse_optimizer"]["lr"]
        self.batch_size, self.model = job["train"]["batch_size"], job["model"]
        self._read(arguments.job, job["data"])

    def _read(self, path, columns):
        """`labels`, `dense` and `ids` are indexed by step and example. Each slot's rows start at its `first_rows`."""
        count = self.steps * self.batch_size
        table = pq.read_table(sorted(path.parent.glob(columns["train"]))).slice(0, count)
        if len(table) < count:
            raise SystemExit(f"error: {path} has too few rows for {self.steps} steps")
        shape = self.steps, self.batch_size
        self.labels = table[columns["label"]].to_numpy().astype(np.float32).reshape(shape)
        dense = np.array([table[name].to_numpy() for name in columns["dense"]], np.float32).reshape(-1, count)
        dense = np.nan_to_num(np.ascontiguousarray(dense.T))
        self.dense = (np.sign(dense) * np.log1p(np.abs(dense))).reshape(*shape, dense.shape[1])
        self.first_rows, slots = [0], []
        for name in columns["sparse"]:
            encoded = table[name].combine_chunks().dictionary_encode()
            slots.append(encoded.indices.to_numpy() + self.first_rows[-1])
            self.first_rows.append(self.first_rows[-1] + len(encoded.dictionary))
        self.ids = np.stack(slots, axis=1).reshape(*shape, -1)

    def start_rows(self):
        return _uniform(np.random.default_rng(1), (self.first_rows[-1], self.model["embedding_dim"]), EMBEDDING_SPREAD)

    def start_weights(self):
        """By name; NAME_bias follows each NAME."""
        random, weights = np.random.default_rng(2), {}
        for name, (units, inputs) in weight_shapes(self.job).items():
            weights[name] = _uniform(random, (units, inputs), inputs**-0.5)
            is_cross = name.startswith("cross")
            weights[f"{name}_bias"] = (
                np.zeros(inputs, np.float32) if is_cross else _uniform(random, units, inputs**-0.5)
            )
        return weights

    def flat_start_weights(self):
        return np.concatenate([weight.ravel() for weight in self.start_weights().values()])


def _uniform(random, shape, spread):
    values = random.random(shape, np.float32)
    values -= 0.5
    values *= 2 * spread
    return values


class Stopwatch:
    def __init__(self, work):
        self.work, self.losses = work, []

    def count(self, *losses, seconds_ago=0.0):
        """Steps with these losses have been applied."""
        self.losses += losses
        now = time.perf_counter()
        self.end = now - seconds_ago
        if len(self.losses) == self.work.warmup_steps:
            self.start = now

    def print_report(self):
        assert len(self.losses) == self.work.steps, f"{len(self.losses)} of {self.work.steps} steps were applied"
        timed = self.losses[self.work.warmup_steps :]
        rate = len(timed) * self.work.batch_size / (self.end - self.start)
        print(json.dumps({"samples_per_second": rate, "loss": float(np.mean(timed))}), flush=True)
