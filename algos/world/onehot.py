"""A matrix product whose rows begin with one-hot latents. On a CPU, adding up the weights they pick is far faster."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_FEWEST_CLASSES, _FEWEST_ROWS = 16, 64  # below these, the plain product wins


class OneHotProduct:
    """`x @ weight`, where each of the first `latents` groups of `classes` columns has one entry at most that is not 0.

    That entry is 1. The gradient for `x` is the plain product's in every column, as straight-through samples need.
    """

    def __init__(self, latents: int, classes: int) -> None:
        self.latents, self.classes = latents, classes

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.classes < _FEWEST_CLASSES or len(x) < _FEWEST_ROWS or not x.is_cpu or torch.is_autocast_enabled("cpu"):
            return x.mm(weight)
        one_hot, rest = x.detach().tensor_split([self.latents * self.classes], dim=1)
        groups = one_hot.reshape(-1, self.classes)
        # Ten times faster than argmax. A group's sum is 0 where the state was reset, and passes on a NaN.
        hot = groups.mv(torch.arange(self.classes, dtype=x.dtype)).nan_to_num_().long().view(len(x), -1)
        picked = hot + self.classes * torch.arange(self.latents)
        product = _ForWeight.apply(weight, picked, groups.sum(1).view_as(picked), rest)
        # Two nodes, so that autograd can skip the weight's gradient when nobody asks for it.
        return _ForInput.apply(product, x, weight.detach())


class _ForWeight(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, picked: Tensor, present: Tensor, rest: Tensor) -> Tensor:
        ctx.save_for_backward(picked, present, rest)
        ctx.size = len(weight) - rest.shape[1]
        summed = F.embedding_bag(picked, weight.detach(), mode="sum", per_sample_weights=present)
        return summed.addmm_(rest, weight[ctx.size :])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        """Each row of the weight sums the gradients of the rows that picked it."""
        picked, present, rest = ctx.saved_tensors
        classes, order = picked.flatten().sort(stable=True)
        rows, starts = order // picked.shape[1], torch.searchsorted(classes, torch.arange(ctx.size))
        summed = F.embedding_bag(
            rows, gradient.contiguous(), starts, mode="sum", per_sample_weights=present.take(order)
        )
        return torch.cat([summed, rest.T.mm(gradient)]), None, None, None


class _ForInput(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.mark_dirty(product)  # not a view, so the caller may go on in place
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        return gradient, gradient.mm(ctx.saved_tensors[0].T) if ctx.needs_input_grad[1] else None, None
