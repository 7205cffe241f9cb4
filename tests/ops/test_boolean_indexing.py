"""masked_select, masked_scatter and compress, bit for bit against PyTorch's indexing."""

import math
import random
import subprocess
import sys
from functools import partial

import pytest
import torch
from helpers import (
    CALLS_PER_SEED,
    DTYPES,
    LAYOUTS,
    RARE_DTYPES,
    SEEDS,
    assert_identical,
    assert_only_view_changed,
    poison_next_result,
    random_shape,
    random_tensor,
    random_values,
)
from masks import broadcast_mask, leading_mask, random_mask

import torch_indexops as ops

raw = torch.ops.indexops


def cut_or_padded(rows, count):
    return torch.cat([rows, rows.new_zeros(count, *rows.shape[1:])])[:count].contiguous()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_selections_and_scatters(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, dtype = random_shape(rng), rng.choice(DTYPES)
        x, mask = random_tensor(rng, shape, dtype, device), broadcast_mask(rng, shape, device)
        narrow = x[tuple(slice(0, 1) if rng.random() < 0.1 else slice(None) for _ in shape)]
        context = f"{shape} {x.stride()} {dtype} {mask.shape} {mask.stride()}"
        assert_identical(ops.masked_select(narrow, mask), narrow.masked_select(mask), context)
        count = x.masked_select(mask).numel() + rng.choice([0, 0, 1, 50])
        source = random_tensor(rng, (count // 2, 2) if count % 2 == 0 else (count,), dtype, device)
        poison_next_result(x.numel(), dtype, device)
        assert_identical(ops.masked_scatter(narrow, mask, source), narrow.masked_scatter(mask, source), context)
        view = random_tensor(rng, shape, dtype, device, set(LAYOUTS) - {"expanded"})
        assert_only_view_changed(view, ops.masked_scatter_, torch.Tensor.masked_scatter_, mask, source)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_rows(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, dtype = random_shape(rng), rng.choice(DTYPES)
        x, mask = random_tensor(rng, shape, dtype, device), leading_mask(rng, shape, device)
        context = f"{shape} {x.stride()} {dtype} {mask.shape} {mask.stride()}"
        expected = x[mask].contiguous()
        assert_identical(ops.compress(x, mask), expected, context)
        max_count = round(len(expected) * rng.choice([0, 0.4, 1, 1.7])) + rng.choice([0, 1])
        poison_next_result(max_count * math.prod(expected.shape[1:]), dtype, device)
        rows, count = ops.compress_bounded(x, mask, max_count)
        assert_identical(rows, cut_or_padded(expected, max_count), context)
        assert_identical(count, mask.sum(), context)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gradient_ops_cut_and_pad_anywhere_in_a_row(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shape, dtype = random_shape(rng), rng.choice(DTYPES)
        x, mask = random_tensor(rng, shape, dtype, device), broadcast_mask(rng, shape, device)
        selected = x.masked_select(mask)
        count = rng.randint(0, 2 * len(selected) + 1)
        assert_identical(raw.masked_scatter_backward(x, mask, [count]), cut_or_padded(selected, count))
        packed = random_tensor(rng, (count,), dtype, device)
        expected = x.new_zeros(shape).masked_scatter(mask, cut_or_padded(packed, len(selected)))
        poison_next_result(x.numel(), dtype, device)
        assert_identical(raw.masked_select_backward(packed, mask, shape), expected, f"{shape} {mask.shape} {count}")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("row", [1, 2, 3, 7, 16, 77, 1000, 32_001, 1_000_003])
def test_rows_of_every_length_in_many_chunks(device, row, dtype):
    rng, elements = random.Random(row), 20_000_000 if device == "cuda" else 1_000_000
    x = torch.randint(1, 100, (elements // row + 3, row), dtype=dtype, device=device)
    for _ in range(3):
        mask = random_mask(rng, x.shape[:1], device)
        rows = ops.compress(x, mask)
        assert_identical(rows, x[mask])
        expected = torch.where(mask[:, None], x + 1, x)
        assert_identical(ops.masked_scatter(x, mask[:, None], rows + 1), expected)
        assert_identical(ops.masked_scatter_(x.clone(), mask[:, None], rows + 1), expected)


@pytest.mark.parametrize("dtype", RARE_DTYPES, ids=str)
def test_rare_dtypes_move_as_bits(device, dtype):
    x, mask = random_values((9, 5), dtype, device), torch.arange(9, device=device) % 2 == 0
    rows = ops.compress(x, mask)
    assert_identical(rows, x[::2].contiguous())
    assert_identical(ops.masked_scatter(x, mask[:, None], rows), x)


def test_conjugated_and_negated_views(device):
    z, mask = torch.randn(6, 3, dtype=torch.complex64, device=device), torch.arange(3, device=device) != 1
    for x in (z.conj(), z.conj().imag):
        assert_identical(ops.masked_select(x, mask), x.masked_select(mask))
        assert_identical(ops.masked_scatter(x, mask, x), x.masked_scatter(mask, x))


def test_in_place_reads_its_source_and_its_mask_first(device):
    x = torch.rand(50_000, device=device) < 0.5
    flipped = x.roll(1)
    expected = [x.masked_scatter(flipped, x), x.masked_scatter(x, flipped)]
    first, second = x.clone(), x.clone()
    assert_identical(ops.masked_scatter_(first, flipped, first), expected[0])
    assert_identical(ops.masked_scatter_(second, second, flipped), expected[1])


def test_out_is_resized(device):
    x, out = torch.randn(5, 4, device=device), torch.empty(0, device=device)
    assert ops.masked_select(x, x > 0, out=out) is out
    assert_identical(out, x[x > 0])


MASK = torch.tensor([[True, False, True], [False, False, True]])
DIFFERENTIABLE = {
    "masked_select": (lambda mask, x: ops.masked_select(x, mask[..., None]), [(3, 2)]),
    "compress": (lambda mask, x: ops.compress(x, mask), [(2, 3, 2)]),
    "cut": (lambda mask, x: ops.compress_bounded(x, mask, 2)[0], [(2, 3, 2)]),
    "padded": (lambda mask, x: ops.compress_bounded(x, mask, 5)[0], [(2, 3)]),
    "masked_scatter": (lambda mask, x, source: ops.masked_scatter(x, mask, source), [(3,), (2, 2)]),
    "masked_scatter_": (lambda mask, x, source: ops.masked_scatter_((x * 1)[1:], mask, source), [(3, 3), (3,)]),
    "scalars": (
        lambda mask, x, source: ops.masked_select(ops.masked_scatter(x, mask[0, 0], source), mask[0, 0]),
        [(), ()],
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives(device, name):
    function, shapes = DIFFERENTIABLE[name]
    function = partial(function, MASK.to(device))
    tensors = [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True)
    expected = torch.autograd.functional.jacobian(function, tuple(tensors))
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(function, tuple(range(len(shapes))))(*tensors), expected)


def test_vmap_over_masks(device):
    x, masks = torch.randn(4, 6, 3, device=device), torch.rand(4, 6, device=device) < 0.5
    for function in (
        lambda x, mask: ops.compress_bounded(x, mask, 4),
        lambda x, mask: [ops.masked_scatter_(x.clone(), mask[:, None], -x)],
    ):
        expected = [torch.stack(parts) for parts in zip(*map(function, x, masks), strict=True)]
        torch.testing.assert_close(list(torch.vmap(function)(x, masks)), expected)
    with pytest.raises(RuntimeError, match=r"compress.*depend on the mask"):
        torch.vmap(ops.compress)(x, masks)


def test_only_a_result_of_unknown_size_waits(cuda, forbid_sync):
    x, mask = torch.randn(500, 7, device=cuda, requires_grad=True), torch.rand(500, device=cuda) < 0.5
    results = [ops.compress(x, mask), ops.masked_select(x, mask[:, None])]
    with forbid_sync():
        results += [ops.compress_bounded(x, mask, 300)[0], ops.masked_scatter_(x * 0, mask[:, None], results[0])]
        sum(result.sum() for result in results).backward()
    assert_identical(x.grad, 4.0 * mask[:, None].expand_as(x))


@pytest.mark.allocator
def test_cuda_graph_capture(cuda):
    x, mask = torch.randn(5000, 7, device=cuda), torch.zeros(5000, dtype=torch.bool, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        rows, count = ops.compress_bounded(x, mask, 3000)
        restored = ops.masked_scatter(torch.zeros_like(x), mask[:, None], rows)
        with pytest.raises(RuntimeError, match=r"compress: .* cannot capture"):
            ops.compress(x, mask)
    mask.bernoulli_(0.4)
    graph.replay()
    assert_identical(rows, cut_or_padded(x[mask], 3000))
    assert count == mask.sum() and torch.equal(restored, x * mask[:, None])


def test_the_workspace_is_a_bit_for_each_stored_mask_element(device):
    x, mask = torch.ones(2**18, 16, dtype=torch.uint8, device=device), torch.rand(2**18, 1, device=device) < 0.5
    for call in [(ops.compress, x, mask.expand_as(x)), (ops.masked_select, x, mask), (ops.masked_scatter, x, mask, x)]:
        assert 0 < ops.explain(*call).workspace_bytes < 1.1 * mask.numel() / 8


def test_opcheck(device, fresh_compiler):
    x, mask = torch.randn(2, 3, 4, device=device, requires_grad=True), MASK.to(device)
    torch.library.opcheck(raw.masked_select.default, (x, mask[..., None]))
    torch.library.opcheck(raw.compress, (x, mask))
    torch.library.opcheck(raw.compress_bounded, (x, mask, 4))
    torch.library.opcheck(raw.masked_scatter, (x, mask[..., None], x))
    torch.library.opcheck(raw.masked_scatter_, (x.detach().clone(), mask[..., None], x.detach()))


def test_sizes_that_depend_on_the_data_compile_into_one_graph(device, fresh_compiler):
    def loss(compress, select, x):
        return compress(x, x[:, 0] > 0).sin().sum() + select(x, x < 0.5).square().sum()

    compiled = torch.compile(partial(loss, ops.compress, ops.masked_select), fullgraph=True)
    for _ in range(2):
        x = torch.randn(30, 5, device=device, requires_grad=True)
        losses = compiled(x), loss(torch.Tensor.__getitem__, torch.masked_select, x)
        torch.testing.assert_close(*([value, *torch.autograd.grad(value, x)] for value in losses))


BAD_CALLS = [
    (lambda x, m: ops.masked_select(x, m.byte()), RuntimeError, "masked_select: expected a bool mask, got Byte"),
    (lambda x, m: ops.masked_select(x, m[:, :2]), RuntimeError, "masked_select: .* broadcasts with"),
    (lambda x, m: ops.masked_select(x, m, out=x.int()), RuntimeError, "masked_select: .* dtype Float"),
    (lambda x, m: ops.compress(x, m[0]), IndexError, r"compress: .* leading axes .* got \[3\]"),
    (lambda x, m: ops.compress(x[0], m), IndexError, "compress: .* leading axes"),
    (lambda x, m: ops.compress(x, [True, False]), TypeError, "compress: expected mask to be a tensor"),
    (lambda x, m: ops.compress_bounded(x, m, -1), RuntimeError, "compress_bounded: .* max_count .* got -1"),
    (lambda x, m: ops.masked_scatter(x, m, x.double()), RuntimeError, "masked_scatter: .* dtype Float .* got Double"),
    (lambda x, m: ops.masked_scatter_(x[0], m, x), RuntimeError, "masked_scatter_: .* broadcasts to"),
    (lambda x, m: ops.masked_scatter_(x[:1].expand(2, 3), m, -x), RuntimeError, "masked_scatter_: .* share memory"),
    (lambda x, m: raw.masked_select_backward(x, m, [2, -3]), RuntimeError, "sizes of 0 or more"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls_name_what_is_wrong(device, call, error, message):
    x = torch.ones(2, 3, device=device)
    with pytest.raises(error, match=message):
        call(x, MASK.to(device))
    assert x.eq(1).all()


@pytest.mark.parametrize("scatter", [ops.masked_scatter, ops.masked_scatter_])
def test_too_short_a_source_is_an_error_on_the_cpu(scatter):
    x = torch.ones(2, 3, 4)
    with pytest.raises(RuntimeError, match=r"at least the 12 elements .* got 8"):
        scatter(x, MASK[..., None], torch.zeros(8))
    assert x.eq(1).all()


def test_too_short_a_source_asserts_on_cuda_as_in_pytorch(cuda):
    script = "import torch, torch_indexops as o; x = torch.ones(5).cuda(); o.masked_scatter(x, x > 0, x[1:]).cpu()"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode != 0 and "source has fewer elements" in run.stderr + run.stdout


@pytest.mark.parametrize("row", [1, 1001, 2**31 + 5])
def test_more_than_2_to_the_32_elements(large_gpu, row):
    count = 3 * (2**32 // (3 * row) + 1)
    x = torch.empty(count, row, dtype=torch.uint8, device=large_gpu).random_(1, 255)
    mask = torch.ones(count, dtype=torch.bool, device=large_gpu)
    mask[1::3] = False
    rows = ops.compress(x, mask)
    assert torch.equal(rows.view(-1, 2, row), x.view(-1, 3, row)[:, ::2])
    restored = raw.masked_select_backward(rows, mask[:, None], x.shape)
    x[1::3] = 0
    assert torch.equal(restored, x)
    assert torch.equal(ops.masked_scatter_(restored.zero_(), mask[:, None], rows), x)
