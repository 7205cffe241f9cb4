"""Kinds of input that break other implementations, for every op. Those of one op are in its own file."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from calls import SHAPE, all_ours, every_call, every_differentiable_call
from helpers import CALLS_PER_SEED, assert_identical, gradient_of, guarded, poison_next_result, random_tensor
from resize_calls import LINEAR, random_call
from torch.testing import assert_close

import torch_indexops as ops


@pytest.mark.parametrize("numel", [100, 10_000_000])
@pytest.mark.allocator
def test_the_poison_reaches_the_next_tensor(device, numel):
    poison_next_result(numel, torch.float32, device)
    assert torch.empty(numel, device=device).isnan().all()


@pytest.mark.parametrize("out_dtype", [None, torch.float16])
def test_resizing_bytes_writes_every_element(cuda, out_dtype):
    rng = random.Random(0)
    for _ in range(CALLS_PER_SEED):
        shape, arguments = random_call(rng)
        resize = partial(
            ops.interpolate, random_tensor(rng, shape, torch.uint8, cuda), **arguments, out_dtype=out_dtype
        )
        first = resize()
        for byte in (0, 255):
            poison_next_result(first.numel(), first.dtype, cuda, byte)
            assert_identical(resize(), first, f"{shape} {arguments}")


@pytest.mark.parametrize("margin", [0, 3], ids=["dense", "cropped"])
@pytest.mark.parametrize("name", ["triu", "nonzero", "nonzero_static"])
def test_out_writes_only_its_view(device, name, margin):
    x = torch.randn(301, 67, device=device).relu()
    arguments = {"size": 15_001} if name == "nonzero_static" else {}
    expected = getattr(torch, name)(x, **arguments)
    rows, columns = expected.shape
    memory = guarded([rows + 2, columns + margin], expected.dtype, device)
    wanted = memory.clone()
    wanted[1:-1, :columns] = expected
    getattr(ops, name)(x, **arguments, out=memory[1:-1, :columns])
    assert_identical(memory, wanted)


def assert_strides_beyond_32_bits_work(memory):
    for strides in [(2**32, 48, 8, 1), (48, 2**32 // 3, 8, 1), (48, 8, 2**32 // 5, 1), (1, 2, 8, 2**32 // 7)]:
        x = memory.as_strided(SHAPE, strides).copy_(torch.randn(SHAPE))
        dense = x.contiguous()
        labels = torch.randint(4, (2, 9, 5), device=x.device)
        assert_close(all_ours(x), all_ours(dense))
        assert_close(*(ops.interpolate_cross_entropy(scores, labels) for scores in (x, dense)))
        assert_close(*(torch.ops.indexops.interpolate_backward(grad, [5, 11], "bicubic") for grad in (x, dense)))
        assert torch.equal(ops.masked_fill_(x, dense > 1, 0), dense.masked_fill_(dense > 1, 0))
        assert torch.equal(ops.triu_(x), dense.triu_())
        assert torch.equal(ops.nonzero(x), dense.nonzero())


def test_strides_beyond_32_bits_on_the_cpu(tmp_path):
    path, numel = tmp_path / "memory", 2**32 + 1024
    with path.open("wb") as file:
        file.truncate(2 * numel)  # sparse, so only the pages that are touched take room
    memory = torch.from_file(str(path), size=numel, shared=True, dtype=torch.float16)
    path.unlink()
    assert_strides_beyond_32_bits_work(memory)


def test_strides_beyond_32_bits_on_cuda(large_gpu):
    assert_strides_beyond_32_bits_work(torch.empty(2**32 + 1024, dtype=torch.float16, device=large_gpu))


@pytest.mark.parametrize("shape", [(70_000, 2, 2, 2), (1, 2, 70_000, 2)], ids=["planes", "rows"])
def test_more_planes_or_rows_than_a_grid_axis_holds(device, shape):
    x = torch.randn(shape, dtype=torch.float64, device=device)
    assert torch.equal(ops.masked_fill(x, x[..., :1] > 0, 2), x.masked_fill(x[..., :1] > 0, 2))
    assert torch.equal(ops.tril(x, -1), x.tril(-1))
    assert torch.equal(ops.tril_(x.clone(), -1), x.tril(-1))
    assert torch.equal(ops.nonzero(x > 0), torch.nonzero(x > 0))
    resize = partial(F.interpolate, size=(2 * shape[2], 3), mode="bilinear")
    labels = resize(x).argmax(1)
    assert torch.equal(ops.interpolate_argmax(x, labels.shape[1:]), labels)
    fused = partial(ops.interpolate_cross_entropy, target=labels, reduction="sum")
    assert_close(fused(x), F.cross_entropy(resize(x), labels, reduction="sum"))
    assert_close(
        gradient_of(fused, x, None), gradient_of(lambda x: F.cross_entropy(resize(x), labels, reduction="sum"), x, None)
    )


@every_call
def test_empty_batch(device, call):
    x = torch.zeros(0, *SHAPE[1:], device=device, requires_grad=call.differentiable)
    y = call.ours(x)
    if call.differentiable:
        assert y.shape == (25 * (call.name == "compress_bounded"), *call.pytorch(torch.zeros(SHAPE)).shape[1:])
        assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape
    else:
        assert_close(y, call.pytorch(x))


@every_differentiable_call
def test_misaligned_inputs_and_expanded_gradients(device, call):
    memory = torch.randn(2, 4, 6, 9, device=device)
    for x in (memory[..., 1:], memory.flatten()[1:385].view(SHAPE)):
        assert_close(call.ours(x), call.pytorch(x))
        assert_close(*(gradient_of(lambda x, f=f: f(x).sum(), x, None) for f in (call.ours, call.pytorch)))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deterministic_mode_changes_no_resize_kernel(device, rank, request):
    x = torch.randn(2, 3, *[5] * rank, device=device)
    modes = ["nearest", "nearest-exact", "area", LINEAR[rank], "lanczos", *["bicubic"] * (rank == 2)]

    def train():
        resizes = [partial(ops.interpolate, size=8, mode=mode, antialias=mode == "lanczos") for mode in modes]
        return [gradient_of(lambda x, f=f: f(x).square().sum(), x, None) for f in resizes]

    gradients, kernels = train(), ops.explain(train).kernels
    request.getfixturevalue("deterministic")
    assert ops.explain(train).kernels == kernels
    assert_close(train(), gradients, atol=0, rtol=0)
