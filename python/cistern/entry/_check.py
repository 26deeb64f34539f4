"""`cistern check` for a job with entries: rehearses both on servers of its own, and names the examples at fault."""

from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any

import numpy as np

from cistern.client import as_default
from cistern.cluster import LocalClient
from cistern.dataset import Batch, Dataset
from cistern.entry import _shapes, _states
from cistern.entry._devices import Device, seed_generators
from cistern.entry._evaluator import load_scorer, require_ranked_figure
from cistern.entry._failures import Refusal, explain, summary
from cistern.entry._scoring import count_examples
from cistern.entry._setup import Setup
from cistern.entry._trainer import claim_device, refuse_early_return
from cistern.entry.job import Job

MAX_PROBLEMS = 20
_MAX_PROBES = 16
_MAX_OUTLINES = 10_000
_SHAPE_SAMPLE = 1000


class _Enough(BaseException):
    """Ends the user's training loop."""


class _Survey:
    """Reads every training example once, and keeps the first of each outline."""

    def __init__(self, data: Any, announce: Callable[[str], None]) -> None:
        self.unreadable: list[str] = []
        counts: Counter[tuple[Any, ...]] = Counter()
        firsts: dict[tuple[Any, ...], int] = {}
        sample: dict[int, _shapes.Outline] = {}
        stride = -(-len(data) // _SHAPE_SAMPLE)
        announce("reading the training examples")
        for index in range(len(data)):
            try:
                outline = _shapes.outline(data[index])
            except Exception as error:
                self.unreadable.append(f"training example {index} cannot be read: {summary(error)}")
                if len(self.unreadable) > MAX_PROBLEMS:
                    break
                continue
            if index % stride == 0 or not sample:
                sample[index] = outline
            if (key := tuple(outline.items())) in firsts or len(firsts) < _MAX_OUTLINES:
                firsts.setdefault(key, index)
                counts[key] += 1
        expected = _shapes.usual(sample.values())
        self.size = len(data)
        self.usual = [index for index, outline in sample.items() if not _shapes.mismatch(outline, expected)]
        self.usual = self.usual or list(sample)
        # By index, how it differs; the rarest outlines first.
        self.odd: dict[int, str] = {}
        for key in sorted(firsts, key=counts.__getitem__):
            if len(self.odd) < _MAX_PROBES and (odd := _shapes.mismatch(dict(key), expected)):
                self.odd[firsts[key]] = odd + (f", as in {counts[key] - 1} more" if counts[key] > 1 else "")
        announce("training")


class _Rehearsal(LocalClient):
    """Servers for a few steps: one of usual examples, then one for each odd example that is to be tried."""

    def __init__(self, check: "Check", tried: list[int] | None) -> None:
        super().__init__(1, None, False, 300)
        self.check = check
        self.data: Dataset | None = None
        self.steps = 0
        self._tried = tried

    @property
    def tried(self) -> list[int]:
        survey = self.check.survey
        return list(survey.odd if survey else ()) if self._tried is None else self._tried

    def dataset(self, size: int, **options: Any) -> Dataset:
        setup = self.check.setup
        defaults = {name: getattr(setup, name) for name in ("batch_size", "epochs", "max_steps", "seed")}
        given = {name: value for name, value in options.items() if value is not None}
        self.data = data = super().dataset(size, **defaults | given)
        probes = cycle([None, *self.tried])

        def make_probe(batch: Batch) -> None:
            if self.check.survey is not None:
                batch.indices = np.fromiter(islice(cycle(self.check.survey.usual), len(batch.indices)), np.int64)
                if (odd := next(probes)) is not None:
                    batch.indices[-1] = odd

        data._on_batch = make_probe
        return data

    def push(self, *arguments: Any, **options: Any) -> Any:
        future = super().push(*arguments, **options)
        self.steps += options.get("batch") is not None
        if self.steps > len(self.tried):
            self.flush()
            raise _Enough
        return future


class _RehearsedJob(Job):
    def sampler(self, data: Any, **options: Any) -> Any:
        self._show(data)
        return super().sampler(data, **options)

    def dataset(self, data: Sized) -> Dataset:
        self._show(data)
        return super().dataset(data)

    def _show(self, data: Any) -> None:
        assert isinstance(self.trainer, _Rehearsal)
        check = self.trainer.check
        if check.survey is None and hasattr(data, "__getitem__") and isinstance(data, Sized) and len(data) > 0:
            check.survey = _Survey(data, check.announce)
            check.problems += check.survey.unreadable
            if not check.survey.usual:
                raise Refusal(check.problems[0])


class Check:
    """`announce` is told what it is doing, in case the process dies."""

    def __init__(self, setup: Setup, announce: Callable[[str], None]) -> None:
        self.setup = setup
        self.announce = announce
        self.survey: _Survey | None = None
        self.problems: list[str] = []
        self._lines: list[str] = []

    def run(self) -> str:
        """Lines about what passed. Raises Refusal with what did not."""
        with self._train() as client:
            read = f"all {self.survey.size:,} examples were read, and " if self.survey else ""
            self._lines.append(f"training: {read}{client.steps} step{'s' * (client.steps != 1)} ran")
            if self.setup.evaluation_entry:
                self._evaluate(client)
        if self.problems:
            more = ["and more"] * (len(self.problems) > MAX_PROBLEMS)
            raise Refusal("\n".join(self.problems[:MAX_PROBLEMS] + more))
        return "".join(f"{line}\n" for line in self._lines)

    @contextmanager
    def _train(self) -> Iterator[_Rehearsal]:
        """Gives servers on which the entry has taken a step."""
        claim_device(self.setup)
        with _Rehearsal(self, None) as client:
            if (failure := self._rehearse(client)) is None:
                yield client
                return
        if self.survey is None or not self.survey.odd:
            raise Refusal(failure[1])
        with _Rehearsal(self, []) as client:
            if (usual_failure := self._rehearse(client)) is not None:
                raise Refusal(usual_failure[1])
            known = len(self.problems)
            for index, odd in self.survey.odd.items():
                with _Rehearsal(self, [index]) as trial:
                    if (odd_failure := self._rehearse(trial)) is not None:
                        self.problems.append(f"training example {index}: {odd}: {odd_failure[0]}")
            if len(self.problems) == known:
                raise Refusal(failure[1])
            yield client

    def _rehearse(self, client: _Rehearsal) -> tuple[str, str] | None:
        """How the entry failed, in short and in full."""
        function = self.setup.train_function()
        seed_generators(self.setup.seed)
        self.announce("training")
        try:
            with as_default(client):
                function(self.setup.job(_RehearsedJob, client))
        except _Enough:
            return None
        except Exception as error:
            return summary(error), explain(error, f"train.entry {self.setup.train_entry} failed")
        if client.steps == 0:
            raise refuse_early_return(self.setup, client.data)
        return None

    def _evaluate(self, client: _Rehearsal) -> None:
        setup = self.setup
        self.announce("loading the evaluation")
        device = Device(setup.device, setup.evaluation_memory)
        device.tidy()
        device.claim()
        evaluation = setup.evaluation()

        def announce(attempt: str) -> None:
            stage, first = attempt.split()
            self.announce(f"scoring {'the batch from ' * (stage == 'batch')}{evaluation._name_of(int(first))}")

        with client.snapshot() as snapshot:
            scorer = load_scorer(setup, evaluation, client, snapshot, announce)
            tally = scorer.score(range(count_examples(evaluation, setup.max_samples)))
        if tally.samples == 0:
            name, setback = tally.failures[0]
            self.problems.append(f"no evaluation example passed; {name}: {setback.reason}\n{setback.details}".rstrip())
            return
        self.problems += [f"evaluation, {name}: {setback.reason}" for name, setback in tally.failures]
        for batch, setback in tally.retried:
            if setback.lacks_room:
                continue
            odd = [f"{evaluation._name_of(index)}: {text}" for index in batch if (text := scorer.odd_shape(index))]
            for culprit in odd or [f"the batch from {evaluation._name_of(batch.start)}"]:
                self.problems.append(f"evaluation, {culprit}: {setback.reason}")
        figures = _states.figures_of(next(_states.decode(_states.encode(tally.states))))
        require_ranked_figure(setup, figures)
        self._lines.append(f"evaluation: {tally.samples:,} examples were scored, for {', '.join(figures)}")
        if split := sum(setback.lacks_room for _, setback in tally.retried):
            self._lines.append(f"at least {split} batches did not fit evaluation.memory; lower evaluation.batch_size")
