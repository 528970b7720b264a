"""The engine in plain PyTorch, which the others extend."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from novadist.model.head import ModelInput, ModelOutput
from novadist.training.learner import Learner, make_optimiser
from novadist.training.options import TrainOptions

MOMENTS = ("exp_avg", "exp_avg_sq")


class Engine:
    """Every rank must make the same calls, in the same order."""

    runs_ahead = False
    """Whether a step's metrics and checkpoint are best left until the next forward pass has begun."""

    def __init__(self, learner: Learner, options: TrainOptions) -> None:
        self.learner, self.options = learner.train(), options
        self.parameters = list(learner.parameters())
        self.optimiser = make_optimiser(learner, options)
        self._start()

    def _start(self) -> None:
        self._start_moments(self.parameters)

    def forward(self, batch: ModelInput) -> ModelOutput:
        return self.learner(*batch.arguments())

    def replayed(self, function: Callable[..., Sequence[Tensor]]) -> Callable[..., Sequence[Tensor]]:
        """`function` as this engine runs it between the two passes. It must keep the rules of `Replayed`."""
        return function

    def backward(self, loss: Tensor, last: bool = True) -> None:
        """Gradients are summed over the ranks, and over a step's micro-batches up to the `last`."""
        loss.backward()

    def step(self, rate_scale: float) -> Tensor:
        """Update the weights, and return the gradient's norm before clipping."""
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_scale
        return self._update()

    def _update(self) -> Tensor:
        norm = nn.utils.clip_grad_norm_(self.parameters, self.options.clip_norm, foreach=True)
        self.optimiser.step()
        self._clear_gradients()
        return norm

    def _clear_gradients(self) -> None:
        self.optimiser.zero_grad()

    def full_tensor(self, parameter: nn.Parameter, moment: str | None = None) -> Tensor:
        """A parameter's values, or one of AdamW's moments for it, wherever their parts are."""
        return (parameter if moment is None else self.optimiser.state[parameter][moment]).detach()

    def full_gradient(self, parameter: nn.Parameter) -> Tensor:
        """Over all ranks, between `backward` and `step`."""
        assert parameter.grad is not None
        return parameter.grad

    def state(self, moment: str | None = None) -> Iterator[tuple[str, Tensor]]:
        """The learner's state dict, or one of the moments, a tensor at a time to spare memory."""
        for name, parameter in self.learner.named_parameters():
            yield name, self.full_tensor(parameter, moment)
        if moment is None:
            yield from self.learner.named_buffers()

    def _start_moments(self, optimised: Iterable[Tensor]) -> None:
        """Make AdamW's state now and not in the first step, so that a checkpoint can fill it."""
        for parameter in optimised:
            count = torch.zeros((), device=parameter.device)
            self.optimiser.state[parameter] = {"step": count} | {key: torch.zeros_like(parameter) for key in MOMENTS}

    def set_steps(self, steps: int) -> None:
        for state in self.optimiser.state.values():
            state["step"].fill_(steps)

    def set_moment(self, parameter: nn.Parameter, moment: str, value: Tensor) -> None:
        self.optimiser.state[parameter][moment].copy_(value)
