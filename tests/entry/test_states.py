"""Metric states, and their way between processes."""

import os
import pickle
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cistern.entry import _states
from cistern.entry._failures import Refusal
from cistern.metrics import Auc, Mean, State, Sum


@dataclass
class Held(State):
    value: object

    def merge(self, other):
        return None

    def result(self):
        return self.value


def auc_in_parts(scores, labels, parts):
    return reduce(Auc.merge, map(Auc, np.array_split(scores, parts), np.array_split(labels, parts)))


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_auc_is_that_of_scikit_learn_with_ties_and_empty_parts(decimals):
    generator = np.random.default_rng(1)
    labels = generator.integers(2, size=300)
    scores = (generator.normal(size=300) + labels).round(decimals).astype(np.float32)
    results = {auc_in_parts(scores, labels, parts).result() for parts in (1, 7, 400)}
    assert len(results) == 1 and results.pop() == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)


def test_auc_is_bounded_and_the_same_however_it_is_divided(monkeypatch):
    monkeypatch.setattr(Auc, "MAX_SCORES", 1 << 14)
    generator = np.random.default_rng(2)
    labels = generator.integers(2, size=60_000)
    scores = (generator.normal(size=labels.size) + labels).astype(np.float32)
    whole, parts = Auc(scores, labels), auc_in_parts(scores[::-1], labels[::-1], 5)
    assert whole._dropped_bits > 0 and len(whole._keys) <= Auc.MAX_SCORES
    assert whole.result() == parts.result() == pytest.approx(roc_auc_score(labels, scores), abs=1e-5)


def test_a_mean_is_of_values_and_an_undefined_figure_is_none():
    assert Mean([1, 1, 1]).merge(Mean(5)).result() == 2
    assert Mean(1, weights=3).merge(Mean([5, 9], weights=[1, 0])).result() == 2
    states = {"mean": Mean([]), "auc": Auc([1, 2], [1, 1]), "own": Held({"ratio": float("nan")}), "sum": Sum([[1, 2]])}
    assert _states.figures_of(states) == {"mean": None, "auc": None, "ratio": None, "sum": 3}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sum([1, np.inf]), "Sum got inf"),
        (lambda: Mean([1, 2], weights=[[1], [2]]), r"shape \(2,\) and weights of shape \(2, 1\)"),
        (lambda: Auc([1, 2], [1]), "2 scores and 1 labels"),
        (lambda: Auc([1, 2], [1, -1]), "0 or 1, not -1"),
    ],
)
def test_wrong_values_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: _states.checked(0.5), "returned a float; return states by name"),
        (lambda: _states.checked({"loss": 0.5}), "a float under 'loss'"),
        (lambda: _states.merge_into({"a": Held(1)}, {"a": Held(2)}), "Held.merge must return"),
        (lambda: _states.merge_into({"a": Sum(1)}, {"a": Mean(2)}), "was a Sum, and now a Mean"),
        (lambda: _states.figures_of({"step": Sum(1)}), "'step', which is taken"),
        (lambda: _states.figures_of({"a": Sum(1), "b": Held({"a": 2})}), "'a', which is taken"),
        (lambda: _states.encode({"a": Held(lambda: 1)}), "'a' cannot be sent"),
        (lambda: _states.encode({"a": Held(range(3))}), "it holds builtins.range"),
        (lambda: _states.encode({"a": Held(bytes(17 << 20))}), "the limit is 16 MiB"),
    ],
)
def test_a_mistake_in_a_state_is_named(action, message):
    with pytest.raises(Refusal, match=message):
        action()


def test_reading_a_state_calls_nothing_but_plain_data_and_states():
    plain = Held([{1, 2}, np.arange(3), np.float32(2), Sum(4)])
    (read,) = _states.decode(_states.encode({"a": plain}))
    assert read["a"].value[1].tolist() == [0, 1, 2] and read["a"].value[3].result() == 4
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        list(_states.decode(pickle.dumps(os.getcwd)))
