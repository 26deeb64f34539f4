"""Times pulls and pushes from Python and from C++, in turns against the same servers, and a step of a dense model.

Each side is a new process for each turn, and waits for each request before it makes the next.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from trials import spread

import cistern

BATCH = 100_000
DIM = 16
ROWS = 2_000_000
ROUNDS = 20
DENSE_STEPS = 5
TENSORS = 300
TENSOR_FLOATS = 200_000


def python_side(address, keys_file):
    """The same as client_bench.cc."""
    batches = np.fromfile(keys_file, np.int64).reshape(-1, BATCH)
    gradients = np.full((BATCH, DIM), 0.01, np.float32)

    def rate_of(request, count):
        start = time.perf_counter()
        for number in range(count):
            request(batches[number % len(batches)])
        return count * BATCH / (time.perf_counter() - start)

    with cistern.connect(address) as client:
        table = client.table("bench", DIM, optimizer={"type": "adagrad"})
        requests = table.pull, lambda ids: table.push(ids, gradients).result()
        for request in requests:
            rate_of(request, 3)
        print(*(rate_of(request, ROUNDS) for request in requests))


def compare(client, program, repeats):
    keys = np.random.default_rng(1).integers(2**63, size=ROWS)
    table = client.table("bench", DIM, optimizer={"type": "adagrad"})
    for ids in keys.reshape(-1, BATCH):
        table.push(ids, np.ones((BATCH, DIM), np.float32))
    client.flush()
    with tempfile.NamedTemporaryFile() as file:
        np.random.default_rng(2).permutation(keys).tofile(file.name)
        sides = {
            "C++": [program, client.address, file.name, str(BATCH), str(DIM), str(ROUNDS)],
            "Python": [sys.executable, __file__, "--python-side", client.address, file.name],
        }
        rates = {name: [] for name in sides}
        for repeat in range(repeats):
            for name in sorted(sides, reverse=repeat % 2 == 1):
                rates[name].append([float(word) for word in subprocess.check_output(sides[name]).split()])
    print(f"Million keys a second, in batches of {BATCH:,} from {ROWS:,} rows: median (range) of {repeats}.")
    for kind, name in enumerate(("pull", "push")):
        cpp, python = ([rate[kind] / 1e6 for rate in rates[side]] for side in sides)
        print(f"{name}: C++ {spread(cpp)}, Python {spread(python)}, Python over C++ {spread(np.divide(python, cpp))}")


def time_dense_model(client, repeats):
    weights = np.random.default_rng(3).random((TENSORS, TENSOR_FLOATS), np.float32)
    start = time.perf_counter()
    specs = [cistern.TensorSpec(f"w{i}", each, optimizer={"type": "adamw"}) for i, each in enumerate(weights)]
    tensors = client.declare(specs)
    print(f"Declaring {TENSORS} tensors with {weights.size:,} start values: {time.perf_counter() - start:.2f} s")
    gradients = dict(zip(tensors, weights.copy(), strict=True))
    into = dict(zip(tensors, weights, strict=True))
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        client.push(gradients, into=into).result()
        seconds.append(time.perf_counter() - start)
    print(f"Pushing their gradients and reading the new weights, in s: {spread(seconds[1:])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=cistern.binary(), help="client_bench lies beside it")
    parser.add_argument("--servers", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--python-side", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.python_side:
        return python_side(*arguments.python_side)
    with cistern.local(arguments.servers) as client:
        compare(client, arguments.binary.resolve().with_name("client_bench"), arguments.repeats)
        time_dense_model(client, DENSE_STEPS)


if __name__ == "__main__":
    main()
