"""Sizes beyond the documented limits, and beyond the memory."""

import multiprocessing
import re
import resource
import signal
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from calls import SHAPE, all_ours, all_pytorch
from torch.testing import assert_close

import torch_indexops as ops


def ones(x, *shape):
    return x.new_ones(()).expand(shape)


ABSURD_CALLS = {
    "resize": lambda x: ops.interpolate(x, 2**25, mode="bilinear"),
    "resize_axis": lambda x: ops.interpolate(x, 2**62),
    "resize_product": lambda x: ops.interpolate(x[..., None], 2**30),
    "resize_uint8": lambda x: ops.interpolate(x.byte(), (2**30, 2**22), mode="bilinear"),
    "resize_uint8_lanczos": lambda x: ops.interpolate(x.byte(), (2**30, 2**22), mode="lanczos", antialias=True),
    "resize_backward": lambda x: torch.ops.indexops.interpolate_backward(x, [2**25, 2**25], "bicubic"),
    "argmax": lambda x: ops.interpolate_argmax(x, 2**25),
    "loss": lambda x: ops.interpolate_cross_entropy(x, ones(x.long(), 2, 2**25, 2**25)),
    "nonzero": lambda x: ops.nonzero(ones(x, 2**58)),
    "nonzero_static": lambda x: ops.nonzero_static(x, size=2**50),
    "nonzero_bounded": lambda x: ops.nonzero_bounded(x, 2**62),
    "triu": lambda x: ops.triu(ones(x, 2**26, 2**26)),
    "masked_fill": lambda x: ops.masked_fill(ones(x, 2**32, 1), ones(x.bool(), 2**32), 0),
    "pixel_shuffle": lambda x: ops.pixel_shuffle(x.new_ones(0, 2**33, 1), 2**31),
    "pixel_unshuffle": lambda x: ops.pixel_unshuffle(x[..., :0, :0], 2**31),
}


def make_absurd_calls(device):
    """Ends its process if a call takes seconds, so it needs one of its own."""
    x = torch.randn(SHAPE, device=device)
    expected = all_pytorch(x)
    all_ours(x), x.byte(), x.long(), x.bool()  # loading code takes memory too
    if device == "cpu":  # the CUDA driver maps far more than it uses
        resource.setrlimit(resource.RLIMIT_DATA, (16 << 30, 16 << 30))
    for name, call in ABSURD_CALLS.items():
        peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        signal.alarm(20)
        with pytest.raises((RuntimeError, ValueError)) as refusal:
            call(x)
        signal.alarm(0)
        assert re.search("memory|overflow|sizes up to|64 bits", str(refusal.value)), f"{name}: {refusal.value}"
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 200_000, name
        assert_close(all_ours(x), expected)


def test_absurd_sizes_are_refused_at_once_and_the_next_call_works(device):
    # A spawned process would inherit this one's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        pool.submit(make_absurd_calls, device).result()


def test_no_memory_for_a_workspace_is_pytorchs_error(device):
    x = torch.randn(SHAPE, device=device)
    with pytest.raises(torch.OutOfMemoryError):
        ops.nonzero_static(ones(x, 2**55), size=1)
    assert torch.equal(ops.nonzero(x > 0), torch.nonzero(x > 0))


def test_no_memory_for_a_result_is_pytorchs_error(cuda):
    x = torch.randn(SHAPE, device=cuda)
    with pytest.raises(torch.OutOfMemoryError):
        ops.interpolate(x, 2**20)
    assert_close(all_ours(x), all_pytorch(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.interpolate(x[:0, :, 0], 2**31 - 2**20 + 1), "sizes up to 2146435072"),
        (lambda x: ops.interpolate_argmax(ones(x, 1, 2**23 + 1, 1, 1), 1), "at most 8388608 classes"),
        (lambda x: ops.interpolate_argmax(ones(x, 2, 1, 2**29 + 1, 1), 1), "at most 1073741824 rows"),
        (lambda x: ops.interpolate_argmax(ones(x, 16, 1, 2**30, 1, 1), (1, 2**30, 1), "trilinear"), "rows in the"),
        (lambda x: ops.triu(x.new_ones([2] * 17).permute(*range(16, -1, -1))), "at most 16 axes"),
        (lambda x: ops.nonzero(x.new_ones([1] * 26)), "at most 25 dimensions"),
        (lambda x: ops.triu(x.to_sparse()), "Sparse"),
    ],
)
def test_a_call_beyond_a_limit_names_it(device, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.randn(SHAPE, device=device))
