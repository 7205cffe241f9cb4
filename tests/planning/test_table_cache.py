"""The tap tables that the GPU keeps between calls."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import torch
from helpers import assert_near

from torch_indexops import explain, interpolate

MANY_WIDTHS = range(1000, 3000)  # their tables take several times the room that there is


def test_a_new_size_is_kept_after_many_others(cuda):
    x = torch.randn(1, 3, 5, 41, device=cuda)
    for width in MANY_WIDTHS:
        interpolate(x, (2, width), mode="bicubic")
    for width in range(3001, 3600, 7):
        resize = [explain(interpolate, x, (7, width), mode="bicubic") for _ in range(2)]
        assert resize[1].workspace_bytes == 0


def test_queued_calls_keep_their_tables_while_others_replace_them(cuda):
    x = torch.randn(1, 1, 41, device=cuda)

    def work(widths):
        return [interpolate(x, width, mode="lanczos", antialias=True) for width in widths]

    torch.cuda._sleep(200_000_000)
    with ThreadPoolExecutor(4) as pool:  # all on the default stream
        results = [y for share in pool.map(work, [MANY_WIDTHS[i::4] for i in range(4)]) for y in share]
    for y in results[::5]:
        assert_near(y, reference.interpolate(x, y.shape[2:], mode="lanczos", antialias=True))


@pytest.mark.allocator
def test_captured_graph_survives_other_sizes(cuda):
    x = torch.randn(2, 3, 37, 41, device=cuda)

    def capture(size):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            return graph, interpolate(x, size, mode="bicubic")

    captured = [capture((59, 83))]
    for width in MANY_WIDTHS:
        interpolate(x, (2, width), mode="bicubic")
    captured.append(capture((61, 3001)))
    x.normal_()
    for graph, y in captured:
        graph.replay()
        assert_near(y, reference.interpolate(x, y.shape[2:], mode="bicubic"))


FULL_CARD = """
import torch, torch_indexops
x = torch.ones(1, 1, 8, 8, device="cuda")
(x + 1).sum().item()
hoard, size = [], 1 << 36
while size >= 1 << 21:
    try:
        hoard.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        size //= 2
try:
    y = torch_indexops.interpolate(x, 11, mode="bilinear")
except torch.OutOfMemoryError:  # no room for the kernels themselves
    hoard.clear()
    torch.cuda.empty_cache()
    y = torch_indexops.interpolate(x, 11, mode="bilinear")
assert y.cpu().sum() == 121
hoard.clear()
torch.cuda.empty_cache()
reports = [torch_indexops.explain(torch_indexops.interpolate, x, 13, mode="bilinear") for _ in range(200)]
assert reports[-1].workspace_bytes == 0  # so its tables are kept again
"""


def test_first_use_on_a_full_card(whole_gpu):
    result = subprocess.run([sys.executable, "-c", FULL_CARD], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
