"""What an evaluation entry returns."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from cistern.entry._shapes import Shapes
from cistern.metrics import State


class Examples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class Evaluation:
    """A model, its examples, and the way to score a batch of them.

    model: a torch.nn.Module, which is given the snapshot's weights, put in eval mode and moved to the device.
        Without PyTorch: a function that takes a Client and a Snapshot and returns the model.
    data: the same examples in the same order in every process.
    score: takes the model and a batch, and returns metric states by name. It runs without gradients, and may be
        given any number of examples, down to one, on the evaluator's device or on the CPU.
    collate: makes a batch from a list of examples. The default stacks them, as a DataLoader does. Tensors in the
        batch are then moved to the model's device. `list` leaves the examples as they are, and where they are.
    name: gives the name of the example at an index, such as its file, for messages.
    shapes: what an example must look like, such as (3, 224, 224), or by key or position {0: (3, None, None)}.
        None is any extent. Without it, the expected shape is the one that the other examples have.
    """

    model: Any
    data: Examples
    score: Callable[[Any, Any], Mapping[str, State]]
    _: KW_ONLY
    collate: Callable[[list[Any]], Any] | None = None
    name: Callable[[int], object] | None = None
    shapes: Shapes | None = None

    def run(self, *, batch_size: int = 32, device: str = "cpu", max_samples: int = 0) -> dict[str, Any]:
        """Scores `model` as it is, in this process and with no cluster. Returns what `cistern eval` would print."""
        from cistern.entry._scoring import score_all

        return score_all(self, batch_size, device, max_samples)

    def _name_of(self, index: int) -> str:
        return f"example {index}" if self.name is None else str(self.name(index))
