"""Trains a job that `cistern generate` wrote in one PyTorch process, and prints what `cistern bench` prints.

PyTorch gets a head start: before the clock starts, the data is in memory, its ids are row numbers of one table, and
every row exists. What is timed is deduplication, both passes and the optimizers.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING_SPREAD = 0.01
ADAGRAD_EPSILON = 1e-10


class Data:
    def __init__(self, folder: Path, config: dict, limit: int) -> None:
        table = pq.read_table(sorted(folder.glob(config["train"]))).slice(0, limit)
        self.labels = torch.tensor(table[config["label"]].to_numpy(), dtype=torch.float32)
        dense = np.array([table[name].to_numpy() for name in config["dense"]], np.float32).reshape(-1, len(table))
        dense = torch.from_numpy(dense).T.nan_to_num()
        self.dense = (dense.sign() * dense.abs().log1p()).contiguous()
        self.keys = 0
        slots = []
        for name in config["sparse"]:
            encoded = table[name].combine_chunks().dictionary_encode()
            slots.append(encoded.indices.to_numpy() + self.keys)
            self.keys += len(encoded.dictionary)
        self.ids = torch.from_numpy(np.stack(slots, axis=1))

    def move(self, device: torch.device) -> None:
        self.labels, self.dense, self.ids = self.labels.to(device), self.dense.to(device), self.ids.to(device)


class Dropout(nn.Module):
    """Draws 16 bits for each value, which on a CPU is several times as fast as nn.Dropout."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = round(rate * 2**16) - 2**15
        self.scale = 1 / (1 - rate)

    def forward(self, values: Tensor) -> Tensor:
        words = torch.empty((values.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: values.numel()].view(values.shape)
        return values * draws.ge_(self.threshold).float().mul_(self.scale)


class DeepAndCross(nn.Module):
    def __init__(self, width: int, config: dict) -> None:
        super().__init__()
        self.cross = nn.ModuleList(nn.Linear(width, 1, bias=False) for _ in range(config["cross_layers"]))
        self.cross_biases = nn.ParameterList(torch.zeros(width) for _ in self.cross)
        self.mlp = nn.Sequential()
        top = width
        for units in config["mlp"]:
            self.mlp.extend([nn.Linear(top, units), nn.ReLU(inplace=True)])
            if config["dropout"]:
                on_cpu = self.mlp[0].weight.is_cpu
                self.mlp.append((Dropout if on_cpu else nn.Dropout)(config["dropout"]))
            top = units
        self.output = nn.Linear(top + (width if self.cross else 0), 1)

    def forward(self, embedded: Tensor, dense: Tensor) -> Tensor:
        features = torch.cat([embedded, dense], dim=1) if dense.shape[1] else embedded
        top = self.mlp(features)
        if self.cross:
            crossed = features
            for layer, bias in zip(self.cross, self.cross_biases, strict=True):
                crossed = torch.addcmul(crossed + bias, features, layer(crossed))
            top = torch.cat([crossed, top], dim=1)
        return self.output(top).squeeze(1)


class Rows:
    """Adagrad on the distinct rows of a batch. It is faster than torch.optim.Adagrad on a sparse nn.Embedding."""

    def __init__(self, keys: int, dim: int, lr: float) -> None:
        self.weights = torch.empty(keys, dim).uniform_(-EMBEDDING_SPREAD, EMBEDDING_SPREAD)
        self.squares = torch.zeros(keys, dim)
        self.lr = lr

    def pull(self, ids: Tensor) -> Tensor:
        distinct, self.inverse = torch.unique(ids.flatten(), return_inverse=True)
        self.distinct = distinct.long()
        self.pulled = self.weights.index_select(0, self.distinct)
        return self.pulled.index_select(0, self.inverse).view(len(ids), -1)

    def push(self, gradient: Tensor) -> None:
        summed = torch.zeros_like(self.pulled).index_add_(0, self.inverse, gradient.reshape(len(self.inverse), -1))
        squares = self.squares.index_select(0, self.distinct).addcmul_(summed, summed)
        self.squares.index_copy_(0, self.distinct, squares)
        self.pulled.addcdiv_(summed, squares.sqrt_().add_(ADAGRAD_EPSILON), value=-self.lr)
        self.weights.index_copy_(0, self.distinct, self.pulled)


def train(path: Path, steps: int, warmup_steps: int) -> dict:
    job = yaml.safe_load(path.read_text())
    if (job["optimizer"]["type"], job["sparse_optimizer"]["type"]) != ("adam", "adagrad"):
        raise SystemExit(f"error: {path} must use Adam for dense weights and Adagrad for rows")
    batch_size, dim = job["train"]["batch_size"], job["model"]["embedding_dim"]
    data = Data(path.parent, job["data"], steps * batch_size)
    if len(data.labels) < steps * batch_size:
        raise SystemExit(f"error: {path} has too few rows for {steps} steps")
    data.move(torch.empty(0).device)

    torch.manual_seed(job["train"]["seed"])
    rows = Rows(data.keys, dim, job["sparse_optimizer"]["lr"])
    model = DeepAndCross(data.ids.shape[1] * dim + data.dense.shape[1], job["model"])
    optimizer = torch.optim.Adam(model.parameters(), lr=job["optimizer"]["lr"], fused=True)
    losses = []
    for step in range(steps):
        if step == warmup_steps:
            start = time.perf_counter()
        batch = slice(step * batch_size, (step + 1) * batch_size)
        embedded = rows.pull(data.ids[batch]).requires_grad_()
        loss = functional.binary_cross_entropy_with_logits(model(embedded, data.dense[batch]), data.labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rows.push(embedded.grad)
        losses.append(loss.item())
    seconds = time.perf_counter() - start
    timed = losses[warmup_steps:]
    return {"samples_per_second": len(timed) * batch_size / seconds, "loss": sum(timed) / len(timed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--max-steps", type=int, required=True)
    parser.add_argument("--warmup-steps", type=int, required=True, help="steps that are left out of the figures")
    parser.add_argument("--device", default="cpu", help="such as cuda:0, which then holds the data and the rows too")
    arguments = parser.parse_args()
    if not 0 <= arguments.warmup_steps < arguments.max_steps:
        parser.error("--warmup-steps must be at least 0 and below --max-steps")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    if arguments.device != "cpu":
        torch.set_default_device(arguments.device)
        torch.set_float32_matmul_precision("high")
    print(json.dumps(train(arguments.job, arguments.max_steps, arguments.warmup_steps)))


if __name__ == "__main__":
    main()
