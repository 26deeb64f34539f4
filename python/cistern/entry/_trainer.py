"""A trainer whose work is the job's `train.entry`."""

import os
import signal
import sys
from contextlib import suppress
from typing import Any

from cistern.client import Client, as_default
from cistern.dataset import Batch, Dataset
from cistern.entry._devices import Device, gpu_bytes, is_out_of_memory, seed_generators
from cistern.entry._failures import Refusal, explain
from cistern.entry._setup import Setup
from cistern.entry.job import Job
from cistern.errors import Ended, Error, TimedOut, Unreachable

_PATIENCE = 600  # Seconds, as for every other role.


class _Trainer(Client):
    data: Dataset | None = None

    def dataset(self, size: int, **options: Any) -> Dataset:
        self.data = data = super().dataset(size, **options)

        def seed_by_first(batch: Batch) -> None:
            """Trainers build their models and data from one seed, but must not share dropout and augmentation."""
            seed_generators(hash((data.seed, batch.step)))
            data._on_batch = None

        data._on_batch = seed_by_first
        return data


def claim_device(setup: Setup) -> None:
    """Holds PyTorch to this trainer's part of the job's share of its GPU."""
    if setup.device == "cpu":
        return
    share = int(setup.gpu_memory_share * gpu_bytes(setup.device))
    left = share - setup.evaluators_on_device * setup.evaluation_memory
    Device(setup.device, max(left // setup.trainers_on_device, 1)).claim()


def refuse_early_return(setup: Setup, data: Dataset | None) -> Refusal:
    advice = "take them from job.sampler(data)" if data is None else "go on for all of sampler.epochs"
    return Refusal(f"train.entry {setup.train_entry} returned before the job's batches were trained; {advice}")


def train(setup: Setup) -> int:
    """Returns the exit status. The coordinator hears of any failure, and reports the first."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    client = _Trainer(
        setup.coordinator, connect_timeout=_PATIENCE, timeout=_PATIENCE, trainer=True, device=setup.device
    )
    try:
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) != signal.SIG_IGN:
                signal.signal(stop, _stop)
        _run(setup, client)
        client.close()
        return 0
    except _Stopped as stopped:
        with suppress(Error):
            client.close()
        return 128 + stopped.number
    except BaseException as error:
        # Another trainer, or this one on a new start, may do better after these.
        own = isinstance(error, Ended | Unreachable | TimedOut) or is_out_of_memory(error)
        text = str(error) if isinstance(error, Ended) else explain(error, f"train.entry {setup.train_entry} failed")
        with suppress(Error):
            client.close(text, "client" if own else "input")
        print(f"error: {text}", file=sys.stderr)
        return 1 if own else 2


def _run(setup: Setup, client: _Trainer) -> None:
    os.environ["CISTERN_COORDINATOR"] = setup.coordinator
    os.environ.pop("CISTERN_ETCD", None)  # It would count first, and may be another job's.
    setup.enter_folder()
    function = setup.train_function()
    claim_device(setup)
    seed_generators(setup.seed)
    try:
        with as_default(client):
            function(setup.job(Job, client))
    except SystemExit as exit:
        if exit.code not in (0, None):
            raise
    except Ended:
        if client.data is None or client.data.finished:
            return
        raise
    if client.data is None or not _is_drained(client, client.data):
        raise refuse_early_return(setup, client.data)


def _is_drained(client: Client, data: Dataset) -> bool:
    """Waits for the other trainers' last batches."""
    data.on_pause = None
    while not data.finished:
        with suppress(TimedOut):
            client.flush()
            return data.next() is None and data.finished
    return True


class _Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise _Stopped(number)
