"""Modes, subclasses, streams, graphs, threads and failures, for every op."""

import mmap
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from calls import SHAPE, all_ours, all_pytorch, every_call, with_gradient
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import torch_indexops as ops


def labels_for(x):
    return (x[:, 0] > 0).long().repeat(1, 2, 1)


def ours_with_waits(x):
    """The shared calls, the fused loss, and the three ops that wait for the GPU."""
    waiting = [ops.nonzero(x > 0), ops.masked_select(x, x > 0), ops.compress(x, x[..., 0] > 0)]
    return [*all_ours(x), ops.interpolate_cross_entropy(x, labels_for(x)), *waiting]


def pytorch_with_waits(x):
    labels = labels_for(x)
    loss = F.cross_entropy(F.interpolate(x, labels.shape[1:], mode="bilinear"), labels)
    return [*all_pytorch(x), loss, torch.nonzero(x > 0), x.masked_select(x > 0), x[x[..., 0] > 0]]


def test_inference_mode(device):
    with torch.inference_mode():
        x = torch.randn(SHAPE, device=device)
        assert_close(ours_with_waits(x), pytorch_with_waits(x))
    with pytest.raises(RuntimeError, match="inference tensor"):
        ops.triu_(x)


def test_deterministic_mode(device, request):
    x = torch.randn(SHAPE, device=device)
    expected = with_gradient(all_ours, x)
    request.getfixturevalue("deterministic")
    assert_close(with_gradient(all_ours, x), expected, atol=0, rtol=0)


@every_call
def test_subclasses(device, call):
    class Tagged(torch.Tensor):
        pass

    a, b = torch.randn(2, *SHAPE, device=device)
    assert type(call.ours(a.as_subclass(Tagged))) is Tagged
    pair = call.ours(TwoTensor(a.clone(), b.clone()))
    assert_close([pair.a, pair.b], [call.pytorch(a), call.pytorch(b)])


def test_function_modes_see_the_ops():
    seen = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    x = torch.ones(2, 2)
    with Watch():
        ops.triu(x)
    assert seen == [torch.ops.indexops.triu.default]


def test_modules(device):
    x = torch.randn(SHAPE, device=device)
    for name, arguments in [
        ("Upsample", (None, 1.5, "bicubic", True)),
        ("PixelShuffle", (2,)),
        ("PixelUnshuffle", (2,)),
    ]:
        ours, theirs = getattr(ops.nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
        assert isinstance(ours, type(theirs))
        assert ops.explain(ours, x).kernels
        assert_close(ours(x), theirs(x))


def test_explain(device):
    x = torch.randn(2, 8, 32, 32, device=device)
    blend = ops.explain(ops.interpolate, x.half(), scale_factor=2, mode="bilinear")
    assert (blend.accumulator, blend.bit_exact, len(blend.kernels)) == (torch.float32, False, 1)
    assert "sums in torch.float32" in str(blend)
    assert ops.explain(ops.interpolate, x.double(), 9, mode="area").accumulator == torch.float64
    fill = ops.explain(ops.triu, x)
    assert (fill.accumulator, fill.bit_exact, fill.workspace_bytes) == (None, True, 0)
    assert ops.explain(ops.nonzero, x).workspace_bytes >= x.numel() / 8
    assert ops.explain(torch.triu, x).kernels == ()


@pytest.mark.parametrize("name", [name for name in ops.__all__ if name.endswith("_")])
def test_explain_leaves_the_input_of_an_in_place_function_alone(name):
    x, mask = torch.ones(3, 3), torch.eye(3, dtype=torch.bool)
    arguments = {"masked_fill_": (mask, 0), "masked_scatter_": (mask, torch.zeros(3))}.get(name, ())
    assert ops.explain(getattr(ops, name), x, *arguments).kernels
    assert x.eq(1).all()


def test_explain_shows_the_price_of_misalignment(cuda):
    x = torch.randn(1025, device=cuda)
    assert [ops.explain(ops.triu, part.view(32, 32)).pack_bytes for part in (x[:-1], x[1:])] == [16, 4]


def test_cuda_graph_capture(cuda):
    x = torch.randn(2, 4, 22, 26, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradient(all_ours, x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close(results, with_gradient(all_pytorch, x))


def test_side_stream(cuda):
    x, values = torch.zeros(2, 4, 14, 18, device=cuda), torch.randn(2, 4, 14, 18, device=cuda)
    expected = pytorch_with_waits(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would still see zeros
        assert_close(ours_with_waits(x.copy_(values)), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one():
    x = torch.randn(SHAPE, device="cuda:1")
    assert_close(with_gradient(ours_with_waits, x), with_gradient(pytorch_with_waits, x))
    assert torch.cuda.current_device() == 0


def test_eight_threads_on_their_own_streams(device):
    # Half of the threads share each size, so they meet at its first use.
    inputs = [[torch.randn(2, 4, 30 + 2 * step, 34 + 2 * (index % 2)) for step in range(5)] for index in range(8)]
    start = threading.Barrier(8)

    def work(images):
        start.wait()
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            for image in images:
                x = image.to(device)
                assert_close(with_gradient(ours_with_waits, x), with_gradient(pytorch_with_waits, x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, inputs))


def test_a_failed_kernel_does_not_leave_the_host_polling(cuda):
    program = """
import torch, torch_indexops
x, outside = torch.ones(100, 2, 3, device="cuda"), torch.tensor([1000], device="cuda")
torch_indexops.nonzero(x), x[outside % 100]
torch.cuda._sleep(200_000_000)
x[outside]
print("queued", flush=True)
torch_indexops.nonzero(x)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert "queued" in result.stdout
    assert "torch_indexops: CUDA error: device-side assert" in result.stderr


def test_importing_leaves_cuda_alone(cuda):
    """A child can use CUDA only if its parent never did."""
    program = """
import os, torch, torch_indexops
if os.fork() == 0:
    print(torch_indexops.triu(torch.ones(2, 2, device="cuda")).sum().item(), flush=True)
    os._exit(0)
os.wait()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == "3.0", result.stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    images = list(torch.randn(4, 2, 4, 128, 128))
    expected = [ours_with_waits(x) for x in images]  # starts this process's threads before the fork
    loader = torch.utils.data.DataLoader(
        images,
        batch_size=None,
        collate_fn=ours_with_waits,
        num_workers=2,
        timeout=60,
        multiprocessing_context=multiprocessing.get_context("fork"),
    )
    assert_close(list(loader), expected)


def test_many_calls_leave_nothing_behind(device):
    """A leak of one tensor, node or table in each call would take tens of megabytes."""
    x = torch.randn(1, 4, 6, 8, device=device, requires_grad=True)

    def resident_after(calls):
        for call in range(calls):
            F.interpolate(x, (3, 5 + call % 500), mode="bicubic")
            ops.masked_fill(ops.triu(x), x > 0, 1), x.nonzero()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    with ops.enabled():
        before = resident_after(5_000)
        assert resident_after(25_000) - before < 4 << 20
