"""Fills a module from the servers, a snapshot or a checkpoint."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cistern._arrays import Floats
from cistern.checkpoint import Checkpoint, Rows, open_checkpoint
from cistern.client import Client
from cistern.errors import InvalidArgument
from cistern.state import Snapshot, Table, Tensor
from cistern.torch._contents import Contents, Entry, fits_servers
from cistern.torch._devices import Staging
from cistern.torch.embedding import RowSource

MAX_NAMED_PROBLEMS = 5


@dataclass(frozen=True)
class _Stock:
    """What a source holds."""

    shapes: dict[str, tuple[int, ...]]
    tables: dict[str, tuple[int, RowSource]]
    fill: Callable[[Mapping[str, Floats]], object]


def load(
    model: nn.Module,
    source: Client | Checkpoint | str | os.PathLike[str],
    *,
    snapshot: Snapshot | None = None,
    prefix: str = "",
) -> None:
    """Sets the model's parameters and buffers by their names, and binds its embeddings to the source's tables.

    source: a client, whose latest weights are read unless there is a `snapshot`; an open checkpoint; or a run folder,
        for its last checkpoint.

    A torch.nn.Embedding gets rows 0 to n - 1 of the table that has its name. If anything is missing or has another
    shape, this raises InvalidArgument and changes nothing.
    """
    if isinstance(source, Client):
        stock = _stock_of_servers(source, snapshot)
    elif snapshot is not None:
        raise InvalidArgument("a snapshot is read through a client, and this source is a checkpoint")
    else:
        stock = _stock_of_checkpoint(source if isinstance(source, Checkpoint) else open_checkpoint(source))

    contents = Contents(model, prefix)
    tensors: dict[str, torch.Tensor] = {}
    vocabularies: list[tuple[torch.Tensor, RowSource]] = []
    problems = []
    for entry in [*contents.parameters, *contents.buffers]:
        tensor = entry.tensor
        if (name := next((name for name in entry.names if name in stock.shapes), None)) is not None:
            tensors[name] = tensor
            if (stock.shapes[name] or (1,)) != (tuple(tensor.shape) or (1,)):
                problems.append(f"{name!r} has the shape {stock.shapes[name]}, and the model's {tuple(tensor.shape)}")
        elif (rows := _table_for(entry, stock)) is not None:
            vocabularies.append((tensor, rows))
        elif isinstance(tensor, nn.Parameter) or fits_servers(tensor):
            problems.append(f"there is no tensor {entry.name!r}")
    for lookup, name in contents.lookups.items():
        if name not in stock.tables:
            problems.append(f"there is no table {name!r}")
        elif stock.tables[name][0] != lookup.embedding_dim:
            problems.append(f"{name!r} has rows of {stock.tables[name][0]}, and the model's {lookup.embedding_dim}")
    if problems:
        more = f"; and {len(problems) - MAX_NAMED_PROBLEMS} more" if len(problems) > MAX_NAMED_PROBLEMS else ""
        raise InvalidArgument(f"the weights do not fit this model: {'; '.join(problems[:MAX_NAMED_PROBLEMS])}{more}")

    staging = Staging()
    stock.fill({name: array.reshape(stock.shapes[name]) for name, array in staging.targets(tensors).items()})
    staging.write(tensors)
    for tensor, rows in vocabularies:
        tensor.detach().copy_(torch.from_numpy(rows(np.arange(len(tensor), dtype=np.uint64))()))
    for lookup, name in contents.lookups.items():
        lookup._bind(stock.tables[name][1])


def rows_of(table: Table, snapshot: Snapshot | None = None) -> RowSource:
    return lambda ids: table.pull_async(ids, snapshot=snapshot).result


def _table_for(entry: Entry, stock: _Stock) -> RowSource | None:
    if not isinstance(entry.owner, nn.Embedding | nn.EmbeddingBag):
        return None
    dim, rows = stock.tables.get(entry.name.removesuffix(".weight"), (0, None))
    return rows if dim == entry.owner.embedding_dim else None


def _stock_of_servers(client: Client, snapshot: Snapshot | None) -> _Stock:
    declared = client.declared()
    tensors = {name: each for name, each in declared.items() if isinstance(each, Tensor)}
    return _Stock(
        {name: tensor.shape for name, tensor in tensors.items()},
        {name: (each.dim, rows_of(each, snapshot)) for name, each in declared.items() if isinstance(each, Table)},
        lambda into: client.pull({tensors[name]: array for name, array in into.items()}, snapshot=snapshot).result(),
    )


def _stock_of_checkpoint(checkpoint: Checkpoint) -> _Stock:
    def fill(into: Mapping[str, Floats]) -> None:
        for name, array in into.items():
            array[...] = checkpoint.tensors[name]

    def rows(table: Rows) -> RowSource:
        return lambda ids: lambda: table.lookup(ids)

    return _Stock(
        {name: array.shape for name, array in checkpoint.tensors.items()},
        {name: (table.dim, rows(table)) for name, table in checkpoint.tables.items()},
        fill,
    )
