"""The report, and our kernels in torch.profiler."""

import io
import time

import pytest
import torch
import torch.nn.functional as F
from calls import SHAPE, every_call

import torch_indexops as ops


def test_calls_shapes_and_reasons(device, capsys):
    x, labels = torch.randn(2, 3, 8, 8, device=device, requires_grad=True), torch.randint(3, (2, 16, 16), device=device)
    with ops.enabled(), ops.report() as report:
        start = time.perf_counter()
        for _ in range(2):
            F.cross_entropy(F.interpolate(x, 16, mode="bilinear"), labels).backward()
        F.cross_entropy(x[..., 0, 0], labels[:, 0, 0]).item()
        elapsed = time.perf_counter() - start
    assert {row[:4] for row in report.rows} == {
        ("interpolate", f"{device} float32 2x3x8x8 to 16x16", "", 2),
        ("interpolate_backward", f"{device} float32 2x3x16x16 to 8x8", "", 2),
        ("cross_entropy", f"{device} float32 2x3x16x16", "", 2),
        ("cross_entropy_backward", f"{device} float32 2x3x16x16", "", 2),
        ("cross_entropy_loss", f"{device} float32 2x3", "the logits have no spatial axes", 1),
    }
    assert all(0 < row.seconds < elapsed for row in report.rows if not row.reason)
    assert capsys.readouterr().err == f"{report}\n"
    assert "because the logits have no spatial axes" in str(report)


@every_call
def test_each_op_is_reported_once(device, call):
    x = torch.randn(SHAPE, device=device)
    with ops.report(io.StringIO()) as report:
        call.ours(x)
    assert [row.calls for row in report.rows] == [1]


def test_a_refusal_is_the_reason_and_no_call_of_ours():
    deep = torch.randn([2] * 17).permute(*range(16, -1, -1))
    with ops.enabled(), ops.report(io.StringIO()) as report:
        deep.triu()
    assert [(row.op, "at most 16 axes" in row.reason) for row in report.rows] == [("triu", True)]


def test_reports_nest_and_stay_short():
    with ops.report(io.StringIO()) as outer:
        ops.triu(torch.ones(1, 1))
        with ops.report(io.StringIO()) as inner:
            for side in range(1, 50):
                ops.triu(torch.ones(side, side))
    ops.triu(torch.ones(1, 1))
    assert [sum(row.calls for row in report.rows) for report in (outer, inner)] == [50, 49]
    assert "and 46 more" in str(outer) and len(str(outer).splitlines()) < 10


def test_compiled_code_gives_its_reasons(fresh_compiler):
    with ops.enabled(), ops.report(io.StringIO()) as report, torch._inductor.config.patch(force_disable_caches=True):
        torch.compile(lambda x: F.interpolate(x, 9))(torch.ones(1, 1, 4, 4, dtype=torch.uint8))
    assert [(row.shape, "not a plain floating-point" in row.reason) for row in report.rows] == [
        ("cpu uint8 1x1x4x4", True)
    ]


@pytest.mark.allocator
def test_a_graph_can_be_captured_meanwhile(cuda):
    x, graph = torch.randn(8, 8, device=cuda), torch.cuda.CUDAGraph()
    with ops.report(io.StringIO()) as report:
        ops.triu(x)
        with torch.cuda.graph(graph):
            y = ops.triu(x)
        graph.replay()
    assert torch.equal(y, x.triu()) and [row.calls for row in report.rows] == [2]


def test_the_profiler_shows_our_kernels_on_the_cpu():
    x, labels = torch.randn(SHAPE), torch.zeros(2, 9, 9, dtype=torch.int64)
    with ops.enabled(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        F.cross_entropy(F.interpolate(x, 9, mode="bilinear").triu(), labels).nonzero()
    parents = {event.name: event.cpu_parent.name for event in profile.events() if event.name.endswith("_cpu")}
    assert parents == {
        "resize_planes_cpu": "aten::upsample_bilinear2d",
        "copy_cpu": "aten::triu",
        "dense_loss_cpu": "aten::cross_entropy_loss",
        "nonzero_cpu": "aten::nonzero",
    }
