from collections.abc import Callable, Sequence
from typing import TypeAlias

from cistern._arrays import Floats, Ids

_Optimizer: TypeAlias = tuple[str, dict[str, float]]
_Init: TypeAlias = tuple[float, float]

version: str

class Result:
    applied: bool
    skipped: bool
    staleness: int
    basis: list[int]
    keys: int
    unseen_keys: int
    def rows(self) -> Floats: ...

class Future:
    def is_ready(self) -> bool: ...
    def get(self, timeout: float | None, /) -> Result: ...

class Table:
    name: str
    dim: int
    def pull(self, ids: Ids, snapshot: int, /) -> Future: ...
    def push(self, ids: Ids, gradients: Floats, /) -> Future: ...
    def size(self) -> int: ...

class Tensor:
    name: str
    shape: list[int]
    def pull(self, values: Floats, snapshot: int, /) -> Future: ...
    def push(self, gradient: Floats, /) -> Future: ...

class Batch:
    epoch: int
    step: int
    indices: list[int]

class Dataset:
    def next(self, timeout: float | None, on_pause: Callable[[], None] | None, /) -> Batch | None: ...
    def is_finished(self) -> bool: ...
    def holds(self, batch: Batch, /) -> bool: ...
    def release(self) -> None: ...
    def settings(self) -> tuple[int, int, int, int, int, bool]: ...

class Client:
    def __init__(
        self,
        address: str,
        connect_timeout: float,
        timeout: float,
        trainer: bool,
        device: str,
        keys: str,
        insecure: bool,
        /,
    ) -> None: ...
    def table(self, name: str, dim: int, optimizer: _Optimizer, init: _Init, admit: int, expire: int, /) -> Table: ...
    def declare(
        self, tensors: Sequence[tuple[str, Sequence[int], _Optimizer, Floats | None, _Init, bool]], /
    ) -> list[Tensor]: ...
    def dataset(
        self,
        size: int,
        batch_size: int | None,
        epochs: int | None,
        max_steps: int | None,
        seed: int | None,
        shuffle: bool | None,
        /,
    ) -> Dataset: ...
    def tables(self) -> list[Table]: ...
    def tensors(self) -> list[Tensor]: ...
    def drop(self, name: str, /) -> None: ...
    def pull(self, targets: Sequence[tuple[Tensor, Floats]], snapshot: int, /) -> Future: ...
    def push(
        self,
        rows: Sequence[tuple[Table, Ids, Floats, float | None, float | None]],
        tensors: Sequence[tuple[Tensor, Floats, float | None, float | None]],
        targets: Sequence[tuple[Tensor, Floats]],
        batch: Batch | None,
        samples: int | None,
        loss: float,
        basis: Sequence[int],
        clip_norm: float | None,
        skip_non_finite: bool,
        /,
    ) -> Future: ...
    def flush(self, timeout: float | None, /) -> None: ...
    def pin(self) -> int: ...
    def unpin(self, snapshot: int, /) -> None: ...
    def status(self) -> tuple[int, int, int, float, bool, str]: ...
    def close(self, failure: str, blame: int, /) -> None: ...
