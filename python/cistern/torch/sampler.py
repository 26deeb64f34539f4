"""Batches over leased splits, so that each example is trained once in each epoch, whoever dies or joins."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sized
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from cistern.client import Client
from cistern.dataset import Batch
from cistern.errors import InvalidArgument
from cistern.torch import _devices
from cistern.torch._ranks import Ranks
from cistern.torch._steps import Steps

T = TypeVar("T")


class Trainer(Protocol):
    """What a Sampler needs of its Optimizer."""

    def flush(self) -> None: ...
    def pull(self) -> None: ...
    def _rest(self) -> None: ...


class Sampler(torch.utils.data.Sampler[list[int]]):
    """A batch sampler. One pass gives this trainer's part of one epoch, which may be nothing if it joined late.

    Its Optimizer must step once for every `accumulate` batches. For workers that read ahead, use `loader`.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int | None = None,
        *,
        epochs: int | None = None,
        max_steps: int | None = None,
        accumulate: int = 1,
        shuffle: bool | None = None,
        seed: int | None = None,
        client: Client | None = None,
    ) -> None:
        """What is None is the job's. Without a client, it connects to CISTERN_COORDINATOR.

        batch_size: of each rank's batches, so a step has `accumulate` times as many examples from each rank. The
            job's batch size, the default, is that of the whole step.
        """
        if not isinstance(dataset, Sized):
            raise TypeError(f"the dataset must have a length and items by index, which {type(dataset).__name__} lacks")
        for name, count in (("accumulate", accumulate), ("batch_size", 1 if batch_size is None else batch_size)):
            if not isinstance(count, int) or count < 1:
                raise InvalidArgument(f"{name} must be a positive integer, not {count!r}")
        self.dataset = dataset
        self.accumulate = accumulate
        self._ranks = Ranks(client)
        self.client = self._ranks.client
        step_size = None if batch_size is None else batch_size * accumulate * self._ranks.size
        self._steps = steps = Steps(
            self._ranks,
            lambda: self.client.dataset(
                len(dataset), batch_size=step_size, epochs=epochs, max_steps=max_steps, seed=seed, shuffle=shuffle
            ),
        )
        self.steps_per_epoch = -(-len(dataset) // steps.batch_size)
        # Those of all trainers together, and the passes that they take. Both are 0 if there is no limit.
        self.total_steps = min(filter(None, (steps.epochs * self.steps_per_epoch, steps.max_steps)), default=0)
        self.epochs = -(-self.total_steps // self.steps_per_epoch)
        self.epoch = 0  # That of the pass in progress, or of the next.
        self._trainer: Trainer | None = None
        self._given = 0  # Batches of the oldest step that the loop has had.
        self._again = False
        self._in_pass = False

    @property
    def finished(self) -> bool:
        """Whether a pass has found that all is trained, or that the job has ended."""
        return self._steps.finished

    def loader(self, *, prefetch: Callable[[Any], object] | None = None, **options: Any) -> "Loader":
        """The dataset's batches from a DataLoader with these options, such as num_workers and collate_fn.

        prefetch: called with each batch while the one before it is still to be trained; for `Embedding.prefetch`.
        """
        return Loader(self, prefetch, options)

    def __len__(self) -> int:
        """The batches of an epoch, of all trainers together."""
        return self.steps_per_epoch * self.accumulate

    def __iter__(self) -> Iterator[list[int]]:
        return self._deliver(lambda indices: indices, lambda: None)

    def _deliver(self, read: Callable[[Iterator[list[int]]], Iterator[T]], drop: Callable[[], None]) -> Iterator[T]:
        """One pass. `read` makes batches of indices, in order, and may run ahead; `drop` frees what it has read.

        A reader ends whenever the next batch must be waited for, since that may take the push of one that it holds.
        """
        was_left, self._in_pass = self._in_pass, True
        epoch = self._wait(drop)
        # A loop that stops at its last batch never hears that the pass is over.
        if was_left and epoch is not None and epoch > self.epoch:
            self.epoch += 1
        if epoch is None and 0 < self.epochs <= self.epoch:
            warnings.warn(
                f"this pass is empty, since the Sampler has epochs={self.epochs}; give it the loop's number of epochs",
                stacklevel=2,
            )
        while epoch is not None and epoch <= self.epoch:
            yield from self._hand_out(read(self._index_batches()))
            epoch = self._wait(drop)
        self.epoch += 1
        self._in_pass = False

    def _attach(self, trainer: Trainer) -> None:
        if self._trainer is not None:
            raise InvalidArgument("this Sampler has an Optimizer already; use parameter groups within that one")
        self._trainer = trainer

    def _begin_step(self) -> Batch | None:
        """The name of the step, on the first rank. Unless `_end_step` follows, its batches are given out again."""
        if self._given != self.accumulate:
            raise InvalidArgument(
                f"step() came after {self._given} of the Sampler's batches, and it has accumulate={self.accumulate}"
            )
        self._given, self._again = 0, True
        return self._steps.oldest() if self._ranks.rank == 0 else None

    def _end_step(self) -> None:
        self._steps.close_oldest()
        self._again = False

    def _wait(self, drop: Callable[[], None]) -> int | None:
        trainer = self._trainer

        def rest() -> None:
            drop()
            if trainer is not None:
                trainer._rest()
            gc.collect()
            _devices.free_gpu_memory()

        self._given, self._again = 0, False
        if trainer is not None:
            trainer.flush()
        epoch = self._steps.wait(rest)
        if trainer is not None:
            trainer.pull()
        return epoch

    def _index_batches(self) -> Iterator[list[int]]:
        count = self.accumulate * self._ranks.size
        for indices in self._steps.ahead(self.epoch):
            # No batch may be empty, so a step with too few examples has some of them twice.
            batches = np.array_split(np.resize(indices, max(count, len(indices))), count)
            yield from (batch.tolist() for batch in batches[self._ranks.rank :: self._ranks.size])

    def _hand_out(self, batches: Iterator[T]) -> Iterator[T]:
        for first in batches:
            if not self._steps.holds_oldest():
                return
            self._given = 1
            yield first
            for batch in islice(batches, self.accumulate - 1):
                self._given += 1
                yield batch
            if self._given > 0:
                raise InvalidArgument(
                    f"a batch was asked for after {self._given} without a step() of the Sampler's Optimizer. For "
                    "DataLoader workers, use sampler.loader(num_workers=...); to step less often, set accumulate; to "
                    "pass over a batch, call zero_grad() and step()"
                )
            if self._again:
                return


class Loader:
    """A DataLoader that tells its Sampler which batches the loop has had, as against those that were read ahead."""

    def __init__(self, sampler: Sampler, prefetch: Callable[[Any], object] | None, options: dict[str, Any]) -> None:
        if not options.get("in_order", True):
            raise InvalidArgument("in_order=False cannot be used: a split's batches are applied in order")
        if options.get("drop_last"):
            raise InvalidArgument(
                "drop_last cannot be used, as every example is trained; to have no short batch, give the Sampler a "
                "torch.utils.data.Subset whose length is a multiple of the batch size"
            )
        self.sampler = sampler
        self.dataset: Any = sampler.dataset
        self._prefetch = prefetch
        self._options = {"persistent_workers": options.get("num_workers", 0) > 0} | options
        self._feed = _Feed()
        self._drop()

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self.sampler._deliver(self._read, self._drop)

    def _drop(self) -> None:
        """The workers and their batches end with the DataLoader that had them."""
        self._loader = DataLoader(self.dataset, batch_sampler=self._feed, **self._options)

    def _read(self, indices: Iterator[list[int]]) -> Iterator[Any]:
        self._feed.indices = indices
        if self._prefetch is None:
            yield from self._loader
            return
        waiting: list[Any] = []
        for batch in self._loader:
            self._prefetch(batch)
            yield from waiting
            waiting = [batch]
        yield from waiting


class _Feed:
    indices: Iterator[list[int]]

    def __iter__(self) -> Iterator[list[int]]:
        return self.indices
