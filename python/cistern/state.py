"""Handles of what the servers hold, and of requests for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np

from cistern import _native
from cistern._arrays import Array, Floats, as_floats, as_ids, as_target

T = TypeVar("T")

# As in the job file, such as {"type": "adamw", "lr": 1e-3, "weight_decay": 0.01}. The default is Adam.
# The type "average" makes a buffer, with `lr` as the weight of the newest observation; "frozen" never changes.
OptimizerSettings: TypeAlias = Mapping[str, str | float | bool]
# "uniform" is within ±0.05. A number is a constant, and a pair gives the bounds of a uniform distribution.
Init: TypeAlias = Literal["zeros", "ones", "uniform"] | float | tuple[float, float]


@dataclass(frozen=True)
class Receipt:
    """How a push, or a pull of tensors, ended."""

    applied: bool  # The push changed the weights. Not if it was skipped or its batch had gone to another trainer.
    skipped: bool  # Its gradient was not finite.
    staleness: int  # The steps that the servers had taken since its basis.
    basis: tuple[int, ...]  # When the tensors were read: pass it to the push of gradients computed from them.


def receipt_of(result: _native.Result) -> Receipt:
    return Receipt(result.applied, result.skipped, result.staleness, tuple(result.basis))


class Future(Generic[T]):
    """A request in flight. Dropping it cancels nothing."""

    def __init__(self, native: _native.Future, finish: Callable[[_native.Result], T], targets: object = None) -> None:
        self._native = native
        self._finish = finish
        self._targets = targets  # Alive for as long as they may be written.

    def done(self) -> bool:
        return self._native.is_ready()

    def result(self, timeout: float | None = None) -> T:
        """Waits. The first call that returns also fills the arrays given as `into`; nothing else writes them."""
        return self._finish(self._native.get(timeout))


class Snapshot:
    """A frozen view of all weights, for the `snapshot` of a pull. An id that was never pushed reads as zeros."""

    def __init__(self, number: int, release: Callable[[], None] | None = None) -> None:
        self.number = number
        self.keys = 0  # Those read through this handle, distinct within each pull, and those of them without a row.
        self.unseen_keys = 0
        self._release = release

    def release(self) -> None:
        if self._release is not None:
            self._release()
            self._release = None

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def number_of(snapshot: Snapshot | None) -> int:
    return 0 if snapshot is None else snapshot.number


class Table:
    """Rows of `dim` floats under any 64-bit ids. Ids have any shape and may repeat."""

    def __init__(self, native: _native.Table) -> None:
        self._native = native
        self.name = native.name
        self.dim = native.dim

    def pull(self, ids: Array, *, snapshot: Snapshot | None = None) -> Floats:
        """The rows, with the shape of `ids` and then `dim`. It creates none."""
        return self.pull_async(ids, snapshot=snapshot).result()

    def pull_async(self, ids: Array, *, snapshot: Snapshot | None = None) -> Future[Floats]:
        keys = as_ids(ids, f"the ids for {self!r}")
        shape = (*keys.shape, self.dim)

        uncounted = [] if snapshot is None else [snapshot]

        def finish(result: _native.Result) -> Floats:
            while uncounted:
                counts = uncounted.pop()
                counts.keys += result.keys
                counts.unseen_keys += result.unseen_keys
            return result.rows().reshape(shape)

        return Future(self._native.pull(keys, number_of(snapshot)), finish)

    def push(self, ids: Array, gradients: Array) -> Future[Receipt]:
        """One step of the client's stream. The gradients of repeated ids are summed."""
        keys = as_ids(ids, f"the ids for {self!r}")
        values = as_floats(gradients, (*keys.shape, self.dim), f"the gradients for {self!r}")
        return Future(self._native.push(keys, values), receipt_of)

    def size(self) -> int:
        """The number of rows that pushes have created."""
        return self._native.size()

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"


@dataclass(frozen=True)
class TensorSpec:
    """Give `start` values, or a `shape` that `init` fills.

    With `adopt`, a tensor that has this name and shape already keeps its optimizer and init, whatever they are.
    """

    name: str
    start: Array = None
    shape: tuple[int, ...] | None = None
    optimizer: OptimizerSettings | None = None
    init: Init = "zeros"
    adopt: bool = False


class Tensor:
    """Dense state of a fixed shape."""

    def __init__(self, native: _native.Tensor) -> None:
        self._native = native
        self.name = native.name
        self.shape = tuple(native.shape)

    def pull(self, *, into: Array = None, snapshot: Snapshot | None = None) -> Floats:
        return self.pull_async(into=into, snapshot=snapshot).result()

    def pull_async(self, *, into: Array = None, snapshot: Snapshot | None = None) -> Future[Floats]:
        values = np.empty(self.shape, np.float32) if into is None else self._as_target(into)
        return Future(self._native.pull(values, number_of(snapshot)), lambda _: values)

    def push(self, gradient: Array) -> Future[Receipt]:
        """One step of the client's stream."""
        return Future(self._native.push(self._as_gradient(gradient)), receipt_of)

    def _as_gradient(self, array: Array) -> Floats:
        return as_floats(array, self.shape, f"the gradient for the tensor {self.name!r}")

    def _as_target(self, array: Array) -> Floats:
        return as_target(array, self.shape, f"the array for the tensor {self.name!r}")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape})"
