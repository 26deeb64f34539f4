"""A module's parameters, buffers and embeddings, kept level with the servers."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from cistern.client import Client
from cistern.errors import InvalidArgument
from cistern.state import Future, OptimizerSettings, Receipt, Table, Tensor, TensorSpec
from cistern.torch._buffers import Buffers
from cistern.torch._contents import Contents
from cistern.torch._devices import Staging
from cistern.torch._groups import Rule
from cistern.torch._row_gradients import Contribution, combine
from cistern.torch.loading import rows_of

_FROZEN: OptimizerSettings = {"type": "frozen"}
_BUFFER: OptimizerSettings = {"type": "average", "lr": 1.0}


@dataclass(frozen=True)
class _Request:
    future: Future[Receipt]
    targets: dict[str, torch.Tensor]


class Weights:
    """Every rank has the tables. Only the first declares, pushes and reads the tensors.

    `rules` give, by the id of a parameter, how it is trained. One without a rule is frozen.
    """

    def __init__(self, client: Client, contents: Contents, rules: Mapping[int, Rule], damping: bool) -> None:
        self._client = client
        self._damping = damping
        self._parameters = {entry.name: entry.tensor for entry in contents.parameters}
        self._trained = {name: tensor for name, tensor in self._parameters.items() if id(tensor) in rules}
        self._staging = Staging()
        self._tensors: dict[str, Tensor] = {}
        self._unanswered: deque[_Request] = deque()
        self._basis: tuple[int, ...] = ()
        self.buffers = Buffers(contents.buffers)
        self.tables: dict[Any, Table] = {}
        declared = client.declared()
        for lookup, name in contents.lookups.items():
            rule, known = rules.get(id(lookup.handle)), declared.get(name)
            if rule is None and isinstance(known, Table) and known.dim == lookup.embedding_dim:
                self.tables[lookup] = known
                continue
            self.tables[lookup] = client.table(
                name,
                lookup.embedding_dim,
                optimizer=_FROZEN if rule is None else lookup.optimizer or rule.settings,
                init=lookup.init,
                admit_after=lookup.admit_after,
                expire_after=lookup.expire_after,
            )
        for lookup, table in self.tables.items():
            lookup._bind(rows_of(table))
        self._row_gradients = [lookup._collect_gradients() for lookup in self.tables]

    @property
    def step(self) -> int:
        """The job's, as far as this trainer knows."""
        return max(self._basis, default=0) + len(self._unanswered)

    def everything(self) -> dict[str, torch.Tensor]:
        return self._parameters | self.buffers.tensors()

    def changing(self) -> dict[str, torch.Tensor]:
        return {name: tensor for name, tensor in self._trained.items() if tensor.requires_grad} | self.buffers.tensors()

    def declare(self, rules: Mapping[int, Rule]) -> None:
        tensors = self.everything()
        specs = []
        for name, start in self._staging.read(tensors).items():
            rule = rules.get(id(tensors[name]))
            if name not in self._parameters:
                specs.append(TensorSpec(name, start, optimizer=_BUFFER))
            elif rule is not None:
                specs.append(TensorSpec(name, start, optimizer=rule.settings | {"damping": self._damping}))
            else:
                # Another trainer may train it. It is declared even so, since it may still lack its start values.
                specs.append(TensorSpec(name, start, optimizer=_FROZEN, adopt=True))
        self._tensors = {tensor.name: tensor for tensor in self._client.declare(specs)}

    def pull(self, tensors: dict[str, torch.Tensor]) -> None:
        self.settle(0)
        self._unanswered.append(_Request(self._client.pull(self._into(tensors)), tensors))
        self.settle(0)

    def contributions(self) -> list[Contribution | None]:
        """This rank's gradients for each of the tables."""
        return [gradients.contribution() for gradients in self._row_gradients]

    def push(self, rules: Mapping[int, Rule], ranks: list[list[Contribution | None]], **options: Any) -> None:
        """Sends the gradients and observations as one step. `options` are those of Client.push."""
        values: dict[str, torch.Tensor] = {}
        paces: dict[Table | Tensor, Rule] = {}
        for name, parameter in self._trained.items():
            if parameter.grad is not None:
                values[name] = parameter.grad.to_dense()
                paces[self._tensors[name]] = rules[id(parameter)]
        rows = []
        for (lookup, table), *given in zip(self.tables.items(), *ranks, strict=True):
            if (rule := rules.get(id(lookup.handle))) is not None:
                rows += [(table, ids, gradients) for ids, gradients in combine(lookup.handle, given)]
                paces |= {} if lookup.optimizer else {table: rule}
        rates = {state: rule.rate for state, rule in paces.items()}
        if not values and not rows:
            options["samples"] = 0
        for name, (observation, weight) in self.buffers.observe().items():
            values[name], rates[self._tensors[name]] = observation, weight

        targets = self.changing()
        into = self._into(targets)
        future = self._client.push(
            {self._tensors[name]: array for name, array in self._staging.read(values).items()},
            rows,
            into=into,
            rates=rates,
            momenta={state: rule.momentum for state, rule in paces.items() if rule.momentum is not None},
            basis=self._basis,
            **options,
        )
        self._unanswered.append(_Request(future, targets))

    def settle(self, unanswered: int) -> None:
        """Takes the weights from answers until at most so many are outstanding."""
        while len(self._unanswered) > unanswered:
            request = self._unanswered.popleft()
            self._basis = request.future.result().basis
            self._staging.write(request.targets)

    def rest(self) -> None:
        for lookup, gradients in zip(self.tables, self._row_gradients, strict=True):
            lookup._drop_prefetches()
            gradients.clear()

    def _into(self, tensors: Mapping[str, torch.Tensor]) -> dict[Tensor, Any]:
        for name, tensor in tensors.items():
            if tensor.shape != (shape := self._tensors[name].shape):
                raise InvalidArgument(
                    f"{name!r} was declared with the shape {shape}, and now has {tuple(tensor.shape)}"
                )
        return {self._tensors[name]: array for name, array in self._staging.targets(tensors).items()}
