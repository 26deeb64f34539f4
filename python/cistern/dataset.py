"""Batches of a dataset, leased from the coordinator."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from cistern import _native
from cistern.errors import InvalidArgument


class Batch:
    """The examples of one step. Given the seed, `step` always stands for the same examples."""

    def __init__(self, native: _native.Batch) -> None:
        self._native = native
        self.epoch = native.epoch
        self.step = native.step  # Its place among all batches of all epochs, from 0.
        self.indices: NDArray[np.int64] = np.array(native.indices, np.int64)

    def __repr__(self) -> str:
        return f"Batch(epoch={self.epoch}, step={self.step}, {len(self.indices)} examples)"


class Dataset:
    """Deals out batches among all clients that declared it, so that each is trained once, whoever dies or joins.

    Name each batch in one `Client.push`, in the order in which they came.
    """

    def __init__(self, native: _native.Dataset, on_pause: Callable[[], None] | None) -> None:
        self._native = native
        self.on_pause = on_pause
        self._on_batch: Callable[[Batch], None] | None = None  # Sees each batch before `next` returns it.
        self.size, self.batch_size, self.epochs, self.max_steps, self.seed, self.shuffle = native.settings()
        self.batches_per_epoch = -(-self.size // self.batch_size)

    def next(self, timeout: float | None = None) -> Batch | None:
        """Waits for a batch, and meanwhile keeps any pause that an evaluation asks for.

        Returns None once `finished`. It also does so, rather than wait on itself, when no batch is free while this
        client has some that it has not pushed: push those and ask again. A batch that another trainer left may be of
        an earlier epoch than the last one.
        """
        native = self._native.next(timeout, self.on_pause)
        if native is None:
            return None
        batch = Batch(native)
        if self._on_batch is not None:
            self._on_batch(batch)
        return batch

    @property
    def finished(self) -> bool:
        """Whether all trainers together have trained everything, or the job has ended."""
        return self._native.is_finished()

    def holds(self, batch: Batch) -> bool:
        """False once the batch has gone to another trainer. It need not be pushed then; a push changes nothing."""
        return self._native.holds(batch._native)

    def release(self) -> None:
        """Gives back every batch that has not been pushed."""
        self._native.release()

    def __iter__(self) -> Iterator[Batch]:
        """Every batch that falls to this client, for a loop that pushes each before it takes the next."""
        while (batch := self.next()) is not None:
            yield batch
        if not self.finished:
            raise InvalidArgument("a batch was taken and never pushed; name each in client.push(batch=...)")
