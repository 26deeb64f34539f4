"""Metric states: what some examples add to an evaluation, in a form that merges with that of any others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

__all__ = ["Auc", "Mean", "Result", "State", "Sum"]

# None or NaN where a figure is undefined. A map gives several figures, each under its own name.
Result: TypeAlias = float | None | Mapping[str, float | None]


class State(ABC):
    """The base of every metric. States travel between processes, so define the class at the top level of a module
    and keep in it only numbers, text, bytes, NumPy arrays, other states, and lists, tuples, sets and dicts of those."""

    @abstractmethod
    def merge(self, other: Self) -> Self:
        """The state of this one's examples and then `other`'s. It may change and return `self`."""

    @abstractmethod
    def result(self) -> Result: ...


class Sum(State):
    """Of a number, or of all those in a list, array or tensor."""

    def __init__(self, values: Any) -> None:
        self.total = float(_numbers(values, "Sum").sum())

    def merge(self, other: Self) -> Self:
        self.total += other.total
        return self

    def result(self) -> float:
        return self.total


class Mean(State):
    """Of all values, never of batches. A mean loss over 40 tokens is `Mean(loss, weights=40)`."""

    def __init__(self, values: Any, weights: Any = 1) -> None:
        numbers, factors = _numbers(values, "Mean"), _numbers(weights, "Mean's weights")
        if factors.ndim > 0 and factors.shape != numbers.shape:
            raise ValueError(f"Mean has values of shape {numbers.shape} and weights of shape {factors.shape}")
        self.total = float((numbers * factors).sum())
        self.weight = float(np.broadcast_to(factors, numbers.shape).sum())

    def merge(self, other: Self) -> Self:
        self.total += other.total
        self.weight += other.weight
        return self

    def result(self) -> float | None:
        return self.total / self.weight if self.weight else None


class Auc(State):
    """The area under the ROC curve, of scores or logits against labels of 0 and 1. A tie counts half.

    It is exact for up to MAX_SCORES distinct float32 scores. Beyond that, scores lose as few low bits as it takes.
    """

    MAX_SCORES = 1 << 18

    def __init__(self, scores: Any, labels: Any) -> None:
        values, classes = _numbers(scores, "Auc's scores").ravel(), _numbers(labels, "Auc's labels").ravel()
        if values.size != classes.size:
            raise ValueError(f"Auc has {values.size} scores and {classes.size} labels")
        if not np.isin(classes, (0, 1)).all():
            raise ValueError(f"Auc's labels must be 0 or 1, not {classes[~np.isin(classes, (0, 1))][0]:g}")
        # Adding 0 turns -0 into 0. With these bits flipped, floats sort as integers do.
        bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)
        self._dropped_bits = 0
        self._tally(np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31)), np.stack([classes == 0, classes == 1], 1))

    def merge(self, other: Self) -> Self:
        dropped = max(self._dropped_bits, other._dropped_bits)
        keys = np.concatenate([state._keys >> (dropped - state._dropped_bits) for state in (self, other)])
        self._dropped_bits = dropped
        self._tally(keys, np.concatenate([self._counts, other._counts]))
        return self

    def result(self) -> float | None:
        negatives, positives = self._counts.T.astype(np.float64)
        pairs = negatives.sum() * positives.sum()
        return float(math.fsum(positives * (negatives.cumsum() - negatives / 2)) / pairs) if pairs else None

    def _tally(self, keys: NDArray[Any], counts: NDArray[Any]) -> None:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        while len(starts := np.flatnonzero(np.diff(keys.astype(np.int64), prepend=-1))) > self.MAX_SCORES:
            keys >>= 1
            self._dropped_bits += 1
        self._keys: NDArray[np.uint32] = keys[starts]
        self._counts: NDArray[np.int64] = np.add.reduceat(counts[order].astype(np.int64), starts)


def _numbers(values: Any, what: str) -> NDArray[np.float64]:
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    numbers = np.asarray(values, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{what} got {numbers[~np.isfinite(numbers)][0]}; if training diverged, lower its rate")
    return numbers
