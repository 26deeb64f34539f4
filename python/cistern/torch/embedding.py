"""Embeddings whose rows live on the servers."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.nn import functional

from cistern._arrays import Floats, Ids, as_ids
from cistern.errors import InvalidArgument
from cistern.state import Init, OptimizerSettings
from cistern.torch import _devices
from cistern.torch._row_gradients import RowGradients

MAX_PREFETCHES = 16

# Starts to read the rows of distinct ids, and returns what waits for them.
RowSource: TypeAlias = Callable[[Ids], Callable[[], Floats]]


@dataclass(frozen=True)
class _Read:
    ids: torch.Tensor
    distinct: torch.Tensor
    places: torch.Tensor  # Of `ids` in `distinct`.
    rows: Callable[[], Floats]


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, handle: torch.Tensor, rows: Floats, record: Callable[[torch.Tensor], None]) -> Any:
        context.record, context.zero = record, torch.zeros_like(handle)
        return _devices.upload(rows, handle)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        context.record(gradients[0].detach())
        return context.zero, None, None


class Lookup(nn.Module):
    """What Embedding and EmbeddingBag share. An Optimizer or `load` binds it to its table.

    The parameter `handle` stands for the rows: its group gives their optimizer, its `requires_grad` freezes them, and
    they come on its device and in its type.
    """

    def __init__(
        self,
        embedding_dim: int,
        *,
        name: str | None = None,
        padding_idx: int | None = None,
        init: Init = "uniform",
        optimizer: OptimizerSettings | None = None,
        admit_after: int = 1,
        expire_after: int = 0,
    ) -> None:
        """name: of the table, by default the module's own in the model. Modules of one name share a table.
        padding_idx: an id that reads as zeros and is never trained.
        optimizer: settings as for `Client.table`, in place of those of the handle's group and of its scheduler.
        """
        super().__init__()
        self.embedding_dim = embedding_dim
        self.name = name
        self.padding_idx = padding_idx
        self.init = init
        self.optimizer = optimizer
        self.admit_after = admit_after
        self.expire_after = expire_after
        self.handle = nn.Parameter(torch.zeros(1))
        self._source: RowSource | None = None
        self._gradients: RowGradients | None = None
        self._prefetched: deque[_Read] = deque(maxlen=MAX_PREFETCHES)

    def prefetch(self, ids: torch.Tensor) -> None:
        """Starts to pull rows for a later call with equal ids, which then lack the steps taken in between."""
        self._prefetched.append(self._start(_on_host(ids).clone()))

    def _drop_prefetches(self) -> None:
        self._prefetched.clear()

    def _bind(self, source: RowSource) -> None:
        self._source = source
        self._drop_prefetches()

    def _collect_gradients(self) -> RowGradients:
        self._gradients = self._gradients or RowGradients(self.handle)
        return self._gradients

    def __getstate__(self) -> dict[str, Any]:
        """A copy is bound to nothing."""
        return self.__dict__ | {"_source": None, "_gradients": None, "_prefetched": deque(maxlen=MAX_PREFETCHES)}

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}" + (f", name={self.name!r}" if self.name else "")

    def _look_up(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """The place of each id among the distinct rows, those rows, and the place of the padding if it occurs."""
        read = self._take(_on_host(ids))
        rows = read.rows()
        padding = None
        if self.padding_idx is not None and (found := (read.distinct == self.padding_idx).nonzero()).numel() > 0:
            padding = int(found)
            rows[padding] = 0

        def record(gradients: torch.Tensor) -> None:
            kept = slice(None) if padding is None else read.distinct != self.padding_idx
            if self._gradients is not None:
                self._gradients.add(read.distinct[kept], gradients[kept])

        weight = _Rows.apply(self.handle, rows, record)
        return read.places.to(self.handle.device), weight, padding

    def _take(self, ids: torch.Tensor) -> _Read:
        for place, read in enumerate(self._prefetched):
            if torch.equal(read.ids, ids):
                # Older ones were passed over. Kept, they could serve rows from long ago.
                for _ in range(place + 1):
                    self._prefetched.popleft()
                return read
        return self._start(ids)

    def _start(self, ids: torch.Tensor) -> _Read:
        if self._source is None:
            raise InvalidArgument(f"{self!r} has no table yet; give its model to cistern.torch.Optimizer or load first")
        distinct, places = torch.unique(ids, return_inverse=True)
        return _Read(ids, distinct, places, self._source(distinct.numpy().view("uint64")))


class Embedding(Lookup):
    """torch.nn.Embedding for any 64-bit ids, with no vocabulary size."""

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        places, rows, padding = self._look_up(ids)
        return functional.embedding(places, rows, padding)


class EmbeddingBag(Lookup):
    """torch.nn.EmbeddingBag for any 64-bit ids, with no vocabulary size. The other options are those of Embedding."""

    def __init__(self, embedding_dim: int, *, mode: str = "mean", include_last_offset: bool = False, **options: Any):
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        super().__init__(embedding_dim, **options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, ids: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        places, rows, padding = self._look_up(ids)
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.to(places),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


def _on_host(ids: torch.Tensor) -> torch.Tensor:
    host = ids.detach().cpu() if isinstance(ids, torch.Tensor) else ids
    return torch.from_numpy(as_ids(host, "the ids of an embedding").view("int64"))
