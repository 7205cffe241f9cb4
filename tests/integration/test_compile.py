"""Fake kernels, torch.compile and torch.export."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from calls import SHAPE, all_ours, all_pytorch, every_call, loss_of, with_gradient
from helpers import assert_same_layout
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import torch_indexops as ops

pytestmark = pytest.mark.usefixtures("fresh_compiler")
raw = torch.ops.indexops

RAW_CALLS = {
    "interpolate": lambda x: (raw.interpolate.default, (x, [9, 12], "bilinear", False, [1.5, 1.5])),
    "interpolate_backward": lambda x: (raw.interpolate_backward.default, (x, [9, 3], "bicubic", False, None, True)),
    "argmax": lambda x: (raw.interpolate_argmax.default, (x, [9, 5])),
    "cross_entropy": lambda x: (
        raw.interpolate_cross_entropy.default,
        (x, torch.randint(4, (2, 9, 5), device=x.device)),
    ),
    "pixel_shuffle": lambda x: (raw.pixel_shuffle.default, (x, 2)),
    "pixel_unshuffle": lambda x: (raw.pixel_unshuffle.default, (x, 2)),
    "masked_fill": lambda x: (raw.masked_fill.default, (x, x[0] > 0, 2.0)),
    "masked_fill.Tensor": lambda x: (raw.masked_fill.Tensor, (x, x > 0, x.new_ones(()).requires_grad_())),
    "masked_fill_": lambda x: (raw.masked_fill_.default, (x.detach(), x > 0, 2.0)),
    "masked_fill_backward": lambda x: (raw.masked_fill_backward.default, (x, x > 0)),
    "triu": lambda x: (raw.triu.default, (x, 1)),
    "tril_": lambda x: (raw.tril_.default, (x.detach(), 1)),
    "nonzero": lambda x: (raw.nonzero.default, (x > 0,)),
    "nonzero_static": lambda x: (raw.nonzero_static.default, (x > 0,), {"size": 9}),
    "nonzero_bounded": lambda x: (raw.nonzero_bounded.default, (x > 0, 9)),
}


@pytest.mark.parametrize("name", RAW_CALLS)
def test_opcheck(device, name):
    x = torch.randn(SHAPE, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert set(torch.library.opcheck(*RAW_CALLS[name](x)).values()) == {"SUCCESS"}


@every_call
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_fake_and_meta_results_look_like_real_ones(device, call, memory_format):
    x = torch.randn(SHAPE, device=device).contiguous(memory_format=memory_format)
    real = call.ours(x)
    with FakeTensorMode() as mode:
        assert_same_layout(call.ours(mode.from_tensor(x)), real)
    meta = call.ours(x.to("meta"))
    assert (meta.is_meta, meta.shape, meta.dtype) == (True, real.shape, real.dtype)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.masked_fill(x.half(), x > 0, -1e9), "without overflow"),
        (lambda x: ops.pixel_shuffle(x, 3), "cannot be split"),
        (lambda x: ops.interpolate(x, 0), "greater than 0"),
    ],
)
def test_fake_kernels_raise_the_real_errors(device, function, message):
    with FakeTensorMode(), pytest.raises(RuntimeError, match=message):
        function(torch.empty(SHAPE, device=device))


@pytest.mark.parametrize("size", [(9, 7), (9, 1)], ids=str)
def test_a_permuted_photo_compiles_and_has_pytorchs_layout(size):
    def resize(module, photo):
        image = photo.permute(2, 0, 1)[None]
        return [module.interpolate(image, size, mode=mode) for mode in ("bilinear", "nearest")]

    photo = torch.randint(256, (20, 30, 3), dtype=torch.uint8)
    compiled = torch.compile(resize, fullgraph=True)(ops, photo)
    for actual, eager, theirs in zip(compiled, resize(ops, photo), resize(F, photo), strict=True):
        assert_same_layout(eager, theirs)
        assert torch.equal(actual, eager)


@pytest.mark.parametrize("switched", [False, True], ids=["our functions", "the switch"])
def test_a_package_made_ahead_of_time(device, switched, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            if switched:
                return [F.interpolate(x, 9, mode="bicubic")]
            widened = ops.interpolate(x.half(), 9, mode="bilinear", out_dtype=torch.float32)
            return [*all_ours(x), widened, *ops.nonzero_bounded(x > 0, 7, dtype=torch.int32)]

    x = torch.randn(SHAPE, device=device).half().float()  # Inductor drops a rounding between two casts
    with ops.enabled() if switched else contextlib.nullcontext():
        program = torch.export.export(Model(), (x,))
        path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    packaged = torch._inductor.aoti_load_package(path)
    assert_close(list(packaged(x)), Model()(x))
    assert bool(ops.explain(packaged, x).kernels) != switched  # a package made under the switch does not need us


def test_inductor_compiles_one_graph_for_all_sizes(device):
    compiled = torch.compile(all_ours, fullgraph=True, dynamic=True)
    for shape in [(3, 12, 10, 14), (5, 8, 16, 22), (2, 16, 18, 12)]:
        x = torch.randn(shape, device=device)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_close(with_gradient(compiled, x), with_gradient(all_pytorch, x))


def test_compiled_mutation_of_inputs_and_out(device):
    def function(module, x, out):
        module.triu_(x[0], 1) if module is ops else x[0].triu_(1)
        return module.tril(x, out=out) + 1

    x = torch.randn(SHAPE, device=device)
    ours, theirs = [x.clone(), torch.empty_like(x)], [x.clone(), torch.empty_like(x)]
    assert_close([torch.compile(function, fullgraph=True)(ops, *ours), *ours], [function(torch, *theirs), *theirs])


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled_nonzero(device, fullgraph):
    compiled = torch.compile(lambda x: x[ops.nonzero(x > 0, as_tuple=True)] * 2, fullgraph=fullgraph)
    for x in (torch.randn(5, 7, device=device), torch.zeros(5, 7, device=device)):
        assert_close(compiled(x), x[x > 0] * 2)


def test_reduce_overhead(cuda):
    compiled = torch.compile(lambda x: loss_of(all_ours(x)), mode="reduce-overhead", fullgraph=True)
    for _ in range(4):  # warm-up, recording and replays
        x = torch.randn(SHAPE, device=cuda)
        assert_close(with_gradient(lambda x: [compiled(x)], x), with_gradient(lambda x: [loss_of(all_pytorch(x))], x))


def test_compiled_autograd(device):
    counter = CompileCounterWithBackend("aot_eager")
    for shape in [SHAPE, (2, 4, 10, 12)]:
        x = torch.randn(shape, device=device, requires_grad=True)
        loss = loss_of(all_ours(x))
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend=counter, fullgraph=True)):
            loss.backward()
        assert_close(x.grad, with_gradient(all_pytorch, x)[-1])
    assert counter.frame_count > 0


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(device, strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return all_ours(x)

    dynamic = {0: torch.export.Dim.DYNAMIC, 3: 2 * torch.export.Dim("half_width", min=3, max=100)}
    program = torch.export.export(
        Model(), (torch.randn(SHAPE, device=device),), dynamic_shapes=[dynamic], strict=strict
    )
    x = torch.randn(3, 4, 6, 12, device=device)
    assert "indexops.interpolate" in str(program.graph)
    assert_close(program.module()(x), all_pytorch(x))
    assert_close(program.run_decompositions().module()(x), all_pytorch(x))


def test_fx_traces_the_modules():
    traced = torch.fx.symbolic_trace(torch.nn.Sequential(ops.nn.Upsample(scale_factor=2), ops.nn.PixelShuffle(2)))
    x = torch.randn(SHAPE)
    assert_close(traced(x), F.pixel_shuffle(F.interpolate(x, scale_factor=2), 2))


def test_nonzero_of_a_size_that_depends_on_the_data(device):
    x = torch.randn(9, device=device)
    assert_close(
        torch.compile(lambda x: ops.nonzero(x[x > 0]), fullgraph=True, backend="aot_eager")(x), x[x > 0].nonzero()
    )


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="needs an earlier PyTorch")
@pytest.mark.filterwarnings("ignore:.*jit.trace")
def test_a_jit_trace_holds_pytorchs_own_resize():
    traced = torch.jit.trace(ops.nn.Upsample(scale_factor=2), torch.randn(SHAPE))
    assert "indexops::" not in str(traced.graph)
    assert traced(torch.randn(1, 1, 3, 3)).shape == (1, 1, 6, 6)
