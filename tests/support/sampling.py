"""Shared by the tests of grid_sample and deformable_attention."""

import torch
from helpers import poison_next_result

MODES = ["bilinear", "nearest", "bicubic"]
PADDINGS = ["zeros", "border", "reflection"]


def with_gradients(function, tensors, grad):
    """The result, and then the gradient of each tensor."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    poison_next_result(min(tensors[0].numel(), 1 << 24), tensors[0].dtype, result.device)
    return [result.detach(), *torch.autograd.grad(result, leaves, grad)]
