"""Scores examples so that a bad one costs only itself: a batch that fails is tried again example by example."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cistern.entry import _shapes
from cistern.entry._devices import (
    Device,
    is_out_of_memory,
    random_state_kept,
    scoring_within,
    seed_generators,
    stack_examples,
)
from cistern.entry._failures import Refusal, explain, summary
from cistern.entry._states import States, checked, figures_of, merge_into
from cistern.entry.evaluation import Evaluation
from cistern.errors import Ended, Expired, TimedOut, Unreachable

MAX_NAMED_FAILURES = 100
_SHAPE_SAMPLE = 16


class DeviceLost(Exception):
    """This process must end, and another go on."""


@dataclass(frozen=True)
class Setback:
    reason: str
    details: str = ""  # A traceback, if there is one.
    lacks_room: bool = False  # It ran out of memory, or the process died.


@dataclass
class Tally:
    """The outcome of some examples. Each is counted once, as scored or as failed."""

    states: States = field(default_factory=dict)
    samples: int = 0
    failed: int = 0
    failures: list[tuple[str, Setback]] = field(default_factory=list)  # The first so many.
    retried: list[tuple[range, Setback]] = field(default_factory=list)  # Batches whose examples each passed alone.
    on_cpu: int = 0

    def fail(self, name: str, setback: Setback) -> None:
        self.failed += 1
        if len(self.failures) < MAX_NAMED_FAILURES:
            self.failures.append((name, setback))


class Scorer:
    """`announce` is told of each attempt before it begins, so that a death of the process can be put down to it."""

    def __init__(
        self,
        evaluation: Evaluation,
        model: Any,
        device: Device,
        batch_size: int,
        seed: int = 1,
        announce: Callable[[str], None] = lambda attempt: None,
    ) -> None:
        self._evaluation = evaluation
        self._device = device
        self._batch_size = batch_size
        self._seed = seed
        self._announce = announce
        try:
            self._model = device.place_model(model.eval() if is_module(model) else model)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise Refusal(f"the model alone does not fit on {device.name}; raise evaluation.memory") from None
        self._ceiling = device.ceiling()

    def score(self, examples: range, deaths: Mapping[str, str] | None = None) -> Tally:
        """`deaths` says how an earlier process ended, for each attempt that is not to be made again."""
        tally = Tally()
        deaths = deaths or {}
        for start in range(0, len(examples), self._batch_size):
            batch = examples[start : start + self._batch_size]
            setback = self._attempt("batch", batch, self._device, self._ceiling, tally, deaths)
            if setback is None:
                continue
            failed = tally.failed
            for index in batch:
                self._score_alone(index, tally, deaths)
            if tally.failed == failed and len(tally.retried) < MAX_NAMED_FAILURES:
                tally.retried.append((batch, setback))
        return tally

    def odd_shape(self, index: int) -> str:
        """How an example's shape differs from the expected one; "" if it does not, or cannot be read."""
        try:
            with scoring_within(self._ceiling):
                found = _shapes.outline(self._evaluation.data[index])
        except Exception:
            return ""
        return _shapes.mismatch(found, self._expected)

    @cached_property
    def _expected(self) -> _shapes.Outline:
        if self._evaluation.shapes is not None:
            return _shapes.declared(self._evaluation.shapes)
        data, outlines = self._evaluation.data, []
        for index in range(0, len(data), -(-len(data) // _SHAPE_SAMPLE)):
            with suppress(Exception), scoring_within(self._ceiling):
                outlines.append(_shapes.outline(data[index]))
        return _shapes.usual(outlines)

    def _score_alone(self, index: int, tally: Tally, deaths: Mapping[str, str]) -> None:
        alone = range(index, index + 1)
        setback = self._attempt("alone", alone, self._device, self._ceiling, tally, deaths)
        if setback is not None and setback.lacks_room and (cpu := self._device.fallback()) is not None:
            self._model = cpu.place_model(self._model)
            setback = self._attempt("cpu", alone, cpu, cpu.ceiling(), tally, deaths)
            self._model = self._device.place_model(self._model)
            tally.on_cpu += setback is None
        if setback is None:
            return
        # Reading examples for their shapes may end the process too.
        if not setback.lacks_room and setback.details and f"shape {index}" not in deaths:
            self._announce(f"shape {index}")
            if odd := self.odd_shape(index):
                setback = Setback(f"{odd}: {setback.reason}", setback.details)
        tally.fail(self._evaluation._name_of(index), setback)

    def _attempt(
        self, stage: str, indices: range, device: Device, ceiling: int, tally: Tally, deaths: Mapping[str, str]
    ) -> Setback | None:
        attempt = f"{stage} {indices.start}"
        if attempt in deaths:
            return Setback(deaths[attempt], lacks_room=True)
        self._announce(attempt)
        seed_generators(self._seed * 1_000_003 + indices.start)
        try:
            with scoring_within(ceiling):
                outcome = self._compute(indices, device)
        except (Refusal, Expired, Ended, Unreachable, TimedOut):
            raise
        except Exception as error:
            if is_out_of_memory(error):
                room = "evaluation.memory" if device is self._device else "half of the host's free memory"
                outcome = Setback(f"it needs more than {room}: {summary(error)}", lacks_room=True)
            else:
                outcome = Setback(summary(error), explain(error, "").partition("\n")[2])
        if isinstance(outcome, Setback):
            if not device.is_usable():
                raise DeviceLost(outcome.reason)
            if outcome.lacks_room:
                device.tidy()
            return outcome
        merge_into(tally.states, outcome)
        tally.samples += len(indices)
        return None

    def _compute(self, indices: range, device: Device) -> States | Setback:
        evaluation = self._evaluation
        examples = [evaluation.data[index] for index in indices]
        for example in examples if evaluation.shapes is not None else ():
            if odd := _shapes.mismatch(_shapes.outline(example), self._expected):
                return Setback(odd)
        if evaluation.collate is list:
            return checked(evaluation.score(self._model, examples))
        batch = device.place_batch((evaluation.collate or stack_examples)(examples))
        del examples
        return checked(evaluation.score(self._model, batch))


def is_module(model: Any) -> bool:
    return hasattr(model, "state_dict")


def count_examples(evaluation: Evaluation, max_samples: int) -> int:
    if not hasattr(evaluation.data, "__len__") or not hasattr(evaluation.data, "__getitem__"):
        raise Refusal(f"an Evaluation's data needs len() and [index], which a {type(evaluation.data).__name__} lacks")
    if len(evaluation.data) == 0:
        raise Refusal("the Evaluation's data has no example")
    return min(len(evaluation.data), max_samples or len(evaluation.data))


def score_all(evaluation: Evaluation, batch_size: int, device: str, max_samples: int) -> dict[str, Any]:
    model = evaluation.model
    modes = [(module, module.training) for module in model.modules()] if is_module(model) else []
    scorer = Scorer(evaluation, model, Device(device), batch_size)
    try:
        with random_state_kept():
            tally = scorer.score(range(count_examples(evaluation, max_samples)))
    finally:
        for module, training in modes:
            module.training = training
    result: dict[str, Any] = {"samples": tally.samples, **figures_of(tally.states)}
    if tally.failed:
        failures = [{"example": name, "reason": setback.reason} for name, setback in tally.failures]
        result |= {"incomplete": True, "failed": tally.failed, "failures": failures}
    return result
