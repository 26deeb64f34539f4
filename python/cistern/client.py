"""The connection to a coordinator and its servers."""

import atexit
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, Self

from cistern import _native
from cistern._arrays import Array, Floats, as_floats, as_ids
from cistern.dataset import Batch, Dataset
from cistern.errors import Dropped, InvalidArgument
from cistern.state import (
    Future,
    Init,
    OptimizerSettings,
    Receipt,
    Snapshot,
    Table,
    Tensor,
    TensorSpec,
    number_of,
    receipt_of,
)

_NAMED_INITS = {"zeros": (0.0, 0.0), "ones": (1.0, 0.0), "uniform": (0.0, 0.05)}
_open_clients: set["Client"] = set()
_defaults: list["Client"] = []


@dataclass(frozen=True)
class Status:
    step: int  # The job's, as last heard.
    pushes: int  # The steps of this client's own stream.
    max_staleness: int  # How many of its pushes a trainer may leave unanswered while it computes. It can change.
    gpu_memory_share: float  # The job's train.gpu_memory_share; 1 without a job.
    ended: bool  # The job is over, or has dismissed or given up this client.
    job: str  # As YAML; "" if the coordinator has none.


class Client:
    """Safe from any thread. A forked child cannot use it, but may connect anew. Made by `connect` or `local`."""

    def __init__(
        self,
        address: str,
        *,
        connect_timeout: float = 10,
        timeout: float = 300,
        trainer: bool = False,
        device: str = "",
        keys: str | os.PathLike[str] | None = None,
        insecure: bool = False,
    ) -> None:
        self.address = address
        folder = "" if keys is None else os.fspath(keys)
        self._native = _native.Client(address, connect_timeout, timeout, trainer, device, folder, insecure)
        _open_clients.add(self)

    def table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: OptimizerSettings | None = None,
        init: Init = "uniform",
        admit_after: int = 1,
        expire_after: int = 0,
    ) -> Table:
        """Creates a table, or finds the one that was declared in the same way."""
        _require_type(str, name, "a table's name")
        _require_counts(32, dim=dim, admit_after=admit_after)
        _require_counts(64, expire_after=expire_after)
        return Table(self._native.table(name, dim, _optimizer(optimizer), _init(init), admit_after, expire_after))

    def tensor(
        self,
        name: str,
        start: Array = None,
        *,
        shape: Sequence[int] | None = None,
        optimizer: OptimizerSettings | None = None,
        init: Init = "zeros",
    ) -> Tensor:
        """The same for dense state. The first declaration sets the start values; pull to get the servers'."""
        return self.declare([TensorSpec(name, start, None if shape is None else tuple(shape), optimizer, init)])[0]

    def declare(self, specs: Iterable[TensorSpec]) -> list[Tensor]:
        """Declares many tensors at once. Of clients that race, one sets the start values of them all."""
        options = []
        for spec in specs:
            _require_type(str, spec.name, "a tensor's name")
            start, shape = None, spec.shape
            if spec.start is not None:
                start = as_floats(spec.start, shape, f"the start values of the tensor {spec.name!r}")
                shape = start.shape
            if shape is None:
                raise InvalidArgument(f"the tensor {spec.name!r} needs start values or a shape")
            for extent in shape:
                _require_counts(64, shape=extent)
            options.append((spec.name, shape, _optimizer(spec.optimizer), start, _init(spec.init), bool(spec.adopt)))
        return [Tensor(tensor) for tensor in self._native.declare(options)]

    def declared(self) -> dict[str, Table | Tensor]:
        """All that any client has declared, by name."""
        tables: list[Table | Tensor] = [*map(Table, self._native.tables()), *map(Tensor, self._native.tensors())]
        return {each.name: each for each in tables}

    def drop(self, name: str, *, missing_ok: bool = False) -> None:
        """Removes a table or tensor for good, and frees its name. From then on its handles raise Dropped, in every
        client. Only a coordinator without a job drops any."""
        _require_type(str, name, "the name to drop")
        try:
            self._native.drop(name)
        except Dropped:
            if not missing_ok:
                raise

    def dataset(
        self,
        size: int,
        *,
        batch_size: int | None = None,
        epochs: int | None = None,
        max_steps: int | None = None,
        seed: int | None = None,
        shuffle: bool | None = None,
        on_pause: Callable[[], None] | None = None,
    ) -> Dataset:
        """Declares the job's one dataset, of examples 0 to `size` - 1. What is None is the job's; 0 is no limit.

        `on_pause` is called within `Dataset.next` when an evaluation needs this trainer's device.
        """
        _require_counts(32, batch_size=batch_size)
        _require_counts(64, size=size, epochs=epochs, max_steps=max_steps, seed=seed)
        return Dataset(self._native.dataset(size, batch_size, epochs, max_steps, seed, shuffle), on_pause)

    def pull(self, into: Mapping[Tensor, Array], *, snapshot: Snapshot | None = None) -> Future[Receipt]:
        """Reads many tensors with one request. `result` writes them into the given arrays."""
        targets = _targets(into)
        return Future(self._native.pull(targets, number_of(snapshot)), receipt_of, targets)

    def push(
        self,
        gradients: Mapping[Tensor, Array] | None = None,
        rows: Iterable[tuple[Table, Array, Array]] = (),
        *,
        into: Mapping[Tensor, Array] | None = None,
        batch: Batch | None = None,
        samples: int | None = None,
        loss: float = 0,
        rates: Mapping[Table | Tensor, float] | None = None,
        momenta: Mapping[Table | Tensor, float] | None = None,
        basis: Sequence[int] = (),
        clip_norm: float | None = None,
        skip_non_finite: bool = False,
    ) -> Future[Receipt]:
        """One step, which every shard applies whole and once. The arrays may be reused as soon as this returns.

        gradients: of tensors, and observations of buffers.
        rows: (table, ids, gradients); a table may come several times.
        into: `result` writes these tensors' weights as they are after the step, even if it was not applied.
        batch: names the step. Without one it is the next of this client's own stream, and may raise WentBack.
        samples: by default those of the batch, or 0. `loss` is the mean over them.
        rates: learning rates that replace the scheduled ones; for a buffer, the weight of this observation.
        momenta: likewise for `momentum` or `beta1`, of those that are given a rate.
        basis: from the receipt of the weights that the gradients were computed at. Empty: not stale.
        clip_norm: of all gradients together; 0: none; None: the job's.
        skip_non_finite: count such a step as skipped, and raise NonFinite only for the tenth in a row.
        """
        _require_counts(64, samples=samples)
        rates, momenta = rates or {}, momenta or {}
        sparse = []
        for table, ids, values in rows:
            _require_type(Table, table, "the first of each of `rows`")
            keys = as_ids(ids, f"the ids for {table!r}")
            floats = as_floats(values, (*keys.shape, table.dim), f"the gradients for {table!r}")
            sparse.append((table._native, keys, floats, rates.get(table), momenta.get(table)))
        for tensor in gradients or {}:
            _require_type(Tensor, tensor, "a key of `gradients`")
        dense = [
            (each._native, each._as_gradient(array), rates.get(each), momenta.get(each))
            for each, array in (gradients or {}).items()
        ]
        targets = _targets(into or {})
        name = None if batch is None else batch._native
        future = self._native.push(sparse, dense, targets, name, samples, loss, basis, clip_norm, skip_non_finite)
        return Future(future, receipt_of, targets)

    def flush(self, timeout: float | None = None) -> None:
        """Returns once every push so far has been applied."""
        self._native.flush(timeout)

    def snapshot(self) -> Snapshot:
        """Pins a view of all weights, in place of this client's last one. Release it soon, as `with` does."""
        number = self._native.pin()
        return Snapshot(number, lambda: self._native.unpin(number))

    def status(self) -> Status:
        return Status(*self._native.status())

    def close(self, failure: str = "", blame: Literal["client", "job", "input"] = "client") -> None:
        """Flushes and leaves. With a `failure` it leaves at once, and `blame` says whom that ends: only this client,
        whose batches go to others, or the job, as failed or for bad input."""
        _open_clients.discard(self)
        self._native.close(failure, ("client", "job", "input").index(blame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if self in _defaults:  # Its runner closes it.
            return
        self.close("" if kind is None or kind is SystemExit else f"{kind.__name__}: {error}")


def connect(
    address: str | None = None,
    *,
    connect_timeout: float = 10,
    timeout: float = 300,
    trainer: bool = False,
    device: str = "",
    keys: str | os.PathLike[str] | None = None,
    insecure: bool = False,
) -> Client:
    """Joins the coordinator at HOST:PORT, and waits for its servers.

    An address such as "etcd:http://10.0.0.5:2379?prefix=NAME" follows whichever coordinator leads in that etcd.
    The default comes from CISTERN_ETCD, or else from CISTERN_COORDINATOR.
    `connect_timeout` limits the wait for its first answer, and `timeout` each later wait that is given none.
    A `trainer` is one of a job's own, and ends with the job's training. `cistern status` shows `device`.
    `keys` is a folder from `cistern keygen`, by default that in CISTERN_KEYS. Without keys, it joins on loopback only
    this user's processes, unless `insecure`.
    """
    if address is None and _defaults:
        return _defaults[-1]
    etcd = os.environ.get("CISTERN_ETCD")
    address = address or (f"etcd:{etcd}" if etcd else os.environ.get("CISTERN_COORDINATOR"))
    if not address:
        raise InvalidArgument("give the coordinator's HOST:PORT, set CISTERN_COORDINATOR, or use cistern.local()")
    return Client(
        address,
        connect_timeout=connect_timeout,
        timeout=timeout,
        trainer=trainer,
        device=device,
        keys=keys,
        insecure=insecure,
    )


@contextlib.contextmanager
def as_default(client: Client) -> Iterator[None]:
    """Has `connect` return this client when it is given no address, as it does within `train.entry`."""
    _defaults.append(client)
    try:
        yield
    finally:
        _defaults[:] = [each for each in _defaults if each is not client]


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for client in _open_clients:
            stack.callback(client.close)


os.register_at_fork(after_in_child=_open_clients.clear)
os.register_at_fork(after_in_child=_defaults.clear)


def _require_type(kind: type, value: object, what: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")


def _targets(into: Mapping[Tensor, Array]) -> list[tuple[_native.Tensor, Floats]]:
    for tensor in into:
        _require_type(Tensor, tensor, "a key of `into`")
    return [(tensor._native, tensor._as_target(array)) for tensor, array in into.items()]


def _require_counts(bits: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is None:
            continue
        if not isinstance(count, Integral):
            raise TypeError(f"{name} must be an integer, not {count!r}")
        if not 0 <= int(count) < 2**bits:
            raise InvalidArgument(f"{name} cannot be {count}")


def _optimizer(settings: OptimizerSettings | None) -> tuple[str, dict[str, float]]:
    if not isinstance(settings, Mapping | None):
        raise TypeError(f"optimizer must be a mapping such as {{'type': 'sgd', 'lr': 0.1}}, not {settings!r}")
    numbers: dict[str, float] = {}
    for name, value in (settings or {}).items():
        if name == "type":
            continue
        if not isinstance(value, Real):
            raise TypeError(f"the optimizer's {name} must be a number, not {value!r}")
        numbers[name] = float(value)
    return str((settings or {}).get("type", "adam")), numbers


def _init(init: Init) -> tuple[float, float]:
    """The center and the spread."""
    if isinstance(init, str):
        if init not in _NAMED_INITS:
            raise InvalidArgument(f"init must be a number, (low, high) or one of {list(_NAMED_INITS)}, not {init!r}")
        return _NAMED_INITS[init]
    low, high = init if isinstance(init, tuple | list) else (init, init)
    return (low + high) / 2, abs(high - low) / 2
