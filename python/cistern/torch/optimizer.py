"""An optimizer whose steps are taken by the servers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from cistern.client import Client
from cistern.dataset import Batch
from cistern.errors import Ended, InvalidArgument, NonFinite
from cistern.torch import _devices
from cistern.torch._contents import Contents
from cistern.torch._groups import Rule, require_known, require_same_settings, rule_of
from cistern.torch._ranks import Ranks
from cistern.torch._row_gradients import Contribution
from cistern.torch._weights import Weights
from cistern.torch.sampler import Sampler

MAX_OVERFLOWS_IN_A_ROW = 24
MAX_STALENESS = 8

Scheduler = TypeVar("Scheduler", bound=LRScheduler)


class Optimizer(torch.optim.Optimizer):
    """Stands in for a torch optimizer: `step` pushes the gradients and takes the servers' weights.

    The first trainer's model gives the start values, and any later one's is overwritten. Parameters that the torch
    optimizer lacks are stored as frozen. Under DistributedDataParallel, every rank makes the same calls.
    """

    _step_supports_amp_scaling = True  # Or GradScaler would leave `step` out after an overflow, unknown to the Sampler.

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        sampler: Sampler | None = None,
        *,
        client: Client | None = None,
        prefix: str = "",
        max_staleness: int = 0,
        damping: bool = True,
        clip_norm: float | None = None,
        skip_non_finite: bool = False,
    ) -> None:
        """optimizer: an SGD, Adagrad, Adam or AdamW. Its parameter groups are shared with this one.
        sampler: names each step by its batches. Without one, steps go to the client's own stream.
        client: by default the sampler's, or a new one for CISTERN_COORDINATOR.
        prefix: comes before each name, so that several models can share the servers.
        max_staleness: how many pushes may be unanswered while the next step is computed. A job's own limit holds too.
        damping: the servers weigh a late gradient by its staleness.
        clip_norm: of all gradients together; 0: none; None: the job's.
        skip_non_finite: pass over a step with a NaN or infinite gradient, and raise only for the tenth in a row.
        """
        contents = Contents(model, prefix)
        require_known(optimizer)
        _require_parameters_of(model, optimizer)
        if not 0 <= max_staleness <= MAX_STALENESS:
            raise InvalidArgument(f"max_staleness must be 0 to {MAX_STALENESS}, not {max_staleness}")
        if sampler is not None and client not in (None, sampler.client):
            raise InvalidArgument("the Optimizer and its Sampler must have the same client")
        super().__init__(optimizer.param_groups, optimizer.defaults)
        self._kind = type(optimizer)
        self._declared = [rule_of(self._kind, group) for group in self.param_groups]
        self._ranks = Ranks(client) if sampler is None else sampler._ranks
        _require_reduced_gradients(model, self._ranks)
        optimizer.state.clear()

        self.client = self._ranks.client
        self.job_step = 0  # The steps of all trainers together, as far as this one knows.
        self._sampler = sampler
        self._max_staleness = max_staleness
        self._clip_norm = clip_norm
        self._skip_non_finite = skip_non_finite
        self._overflows = 0
        self._followers: list[_Follower] = []
        if (status := self.client.status()).job:
            _devices.limit_gpu_memory(model.parameters(), status.gpu_memory_share)
        if sampler is not None:
            sampler._attach(self)
        self._weights = weights = Weights(self.client, contents, self._rules(), damping)
        self._ranks.lead(lambda: weights.declare(self._rules()))
        self._exchange(lambda: weights.pull(weights.everything()), weights.everything())
        # A scheduler that was made for the torch optimizer warns unless that one seems to step.
        optimizer._opt_called = self._opt_called = True  # type: ignore[attr-defined]

    def step(self, closure: Callable[[], Any] | None = None, *, loss: torch.Tensor | float | None = None) -> Any:
        """`loss` is the step's mean, for the job's reports. Raises NonFinite, having changed no weight, for a NaN or
        infinite gradient; a Sampler's batch then counts as skipped."""
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        try:
            self._step(0.0 if loss is None else float(torch.as_tensor(loss).detach()))
        except BaseException:
            # GradScaler takes these back only after a step that returned.
            for name in ("grad_scale", "found_inf"):
                vars(self).pop(name, None)
            raise
        return loss

    def follow(self, scheduler: Scheduler, per: Literal["step", "epoch"] = "step") -> Scheduler:
        """Keeps a scheduler at the job's step or epoch, which is right for any number of trainers and for one that
        joins late. From now on the scheduler's own `step` does nothing. Returns the scheduler."""
        if isinstance(scheduler, ReduceLROnPlateau):
            raise InvalidArgument("ReduceLROnPlateau goes by a metric, not by steps; call its step yourself")
        if per not in ("step", "epoch") or (per == "epoch" and self._sampler is None):
            raise InvalidArgument(f"per must be 'step', or 'epoch' with a Sampler, not {per!r}")
        period = self._sampler.steps_per_epoch if self._sampler is not None and per == "epoch" else 1
        self._followers.append(_Follower(scheduler, period))
        self._move_schedulers()
        return scheduler

    def pull(self) -> None:
        """Takes the servers' latest weights. A Sampler does so after each wait and at both ends of each pass."""
        self._exchange(lambda: self._weights.pull(self._weights.changing()))

    def flush(self) -> None:
        """Returns once every step has been applied and the model has the weights after the last."""
        if self._max_staleness > 0:
            self._exchange(lambda: self._weights.settle(0))

    def _rest(self) -> None:
        """Frees gradients and prefetched rows. A Sampler calls it when an evaluation needs the device."""
        self.zero_grad()
        self._weights.rest()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if hasattr(self, "_declared"):
            raise InvalidArgument("list every group at the start, and switch requires_grad to unfreeze one later")
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["state"]:
            raise InvalidArgument("moments cannot be loaded: the servers keep their own, and checkpoints restore them")
        shared = self.param_groups  # With the torch optimizer, and so with its schedulers.
        super().load_state_dict(state_dict)
        for group, loaded in zip(shared, self.param_groups, strict=True):
            group.update(loaded)
        self.param_groups = shared

    def _step(self, loss: float) -> None:
        rules = self._rules()
        batch = None if self._sampler is None else self._sampler._begin_step()
        if getattr(self, "found_inf", False):
            self._overflows += 1
            if self._sampler is None or self._overflows <= MAX_OVERFLOWS_IN_A_ROW:
                return self._weights.buffers.restore()
        self._overflows = 0
        if (scale := getattr(self, "grad_scale", None)) is not None:
            for parameter in _parameters(self):
                if parameter.grad is not None:
                    parameter.grad.div_(scale.to(parameter.device))

        shares = self._ranks.gather((loss, self._weights.contributions()))
        failure = self._exchange(lambda: self._push(rules, shares, batch))
        if self._sampler is not None:
            self._sampler._end_step()
        if failure is not None:
            raise failure

    def _push(
        self, rules: dict[int, Rule], shares: list[tuple[float, list[Contribution | None]]], batch: Batch | None
    ) -> BaseException | None:
        """Raises if the step was not sent. Returns what went wrong although it was."""
        rows = [share[1] for share in shares]
        options = {
            "batch": batch,
            "loss": sum(share[0] for share in shares) / len(shares),
            "clip_norm": self._clip_norm,
        }
        failure = None
        try:
            self._weights.push(rules, rows, skip_non_finite=self._skip_non_finite, **options)
        except NonFinite as error:
            try:
                if batch is None or self._skip_non_finite:
                    raise
                # Later batches wait for this one. The buffers may be all that makes it a skip.
                self._weights.push(rules, rows, skip_non_finite=True, **options)
            finally:
                self._weights.buffers.restore()
            failure = error
        limit = self._max_staleness
        if limit > 0 and (status := self.client.status()).job:
            limit = min(limit, status.max_staleness)
        try:
            self._weights.settle(limit)
        except Ended:
            raise
        except BaseException as error:
            return error
        return failure

    def _exchange(
        self, action: Callable[[], BaseException | None], read: dict[str, torch.Tensor] | None = None
    ) -> BaseException | None:
        """Runs `action` on the first rank, and brings all ranks level with the tensors that it has `read`."""

        def lead() -> tuple[BaseException | None, int]:
            failure = None
            # The end of a job is for its Sampler to tell, by ending the loop.
            with contextlib.nullcontext() if self._sampler is None else contextlib.suppress(Ended):
                failure = action()
            return failure, self._weights.step

        failure, self.job_step = self._ranks.lead(lead)
        if self._ranks.size > 1:
            self._ranks.spread((self._weights.changing() if read is None else read).values())
        self._weights.buffers.remember()
        self._move_schedulers()
        return failure

    def _rules(self) -> dict[int, Rule]:
        rules: dict[int, Rule] = {}
        for number, (group, declared) in enumerate(zip(self.param_groups, self._declared, strict=True)):
            rule = rule_of(self._kind, group)
            require_same_settings(declared, rule, number)
            rules |= {id(parameter): rule for parameter in group["params"]}
        return rules

    def _move_schedulers(self) -> None:
        last = self.job_step if self._sampler is None else self._sampler.total_steps or self.job_step
        for follower in self._followers:
            follower.move_to(min(self.job_step, last))


class _Follower:
    def __init__(self, scheduler: LRScheduler, period: int) -> None:
        self._advance = scheduler.step
        self._period = period
        self._position = max(getattr(scheduler, "last_epoch", 0), 0)
        scheduler.step = _stay  # type: ignore[method-assign]

    def move_to(self, step: int) -> None:
        while self._position < step // self._period:
            self._advance()
            self._position += 1


def _stay(epoch: int | None = None) -> None:
    pass


def _parameters(optimizer: torch.optim.Optimizer) -> Iterator[torch.Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _require_parameters_of(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    own = {id(parameter) for parameter in model.parameters()}
    for parameter in _parameters(optimizer):
        if id(parameter) not in own:
            raise InvalidArgument(
                f"the optimizer has a parameter of the shape {tuple(parameter.shape)} that is not the model's, and so "
                "has no name; put all that is trained in one module, such as a ModuleDict"
            )


def _require_reduced_gradients(model: nn.Module, ranks: Ranks) -> None:
    model = getattr(model, "_orig_mod", model)
    together = model.process_group.size() if isinstance(model, nn.parallel.DistributedDataParallel) else 1
    if together != ranks.size:
        raise InvalidArgument(
            f"the {ranks.size} ranks of torch.distributed act as one trainer, so the model must be a "
            "DistributedDataParallel over all of them"
        )
