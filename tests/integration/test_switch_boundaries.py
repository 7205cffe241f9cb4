"""What the switch must still reach, and what it must leave to PyTorch."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_layout, gradient_of
from torch._decomp import decompositions
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import torch_indexops as ops
from torch_indexops._build.loader import extension
from torch_indexops._switch import compiled_resize

aten = torch.ops.aten
HAS_LANCZOS = hasattr(aten, "_upsample_lanczos2d_aa")

OUT_FORMS = {
    "triu": lambda x, out: torch.triu(x, 1, out=out),
    "tril": lambda x, out: torch.tril(x, out=out),
    "nonzero": lambda x, out: torch.nonzero(x > 0, out=out),
    "nonzero_static": lambda x, out: torch.nonzero_static(x > 0, size=7, out=out),
    "masked_fill": lambda x, out: aten.masked_fill.Scalar_out(x, x > 0, 2, out=out),
    "pixel_shuffle": lambda x, out: aten.pixel_shuffle.out(x, 2, out=out),
    "nearest": lambda x, out: aten.upsample_nearest2d.out(x, [9, 5], out=out),
    "linear": lambda x, out: aten.upsample_linear1d.out(x[0], [9], True, out=out),
    "bicubic": lambda x, out: aten.upsample_bicubic2d.out(x, [9, 12], False, 1.5, 1.5, out=out),
    "antialias": lambda x, out: aten._upsample_bilinear2d_aa.out(x, [3, 5], False, out=out),
    "gradient": lambda x, out: aten.upsample_bilinear2d_backward.grad_input(
        x, [6, 8], [2, 4, 3, 5], False, grad_input=out
    ),
    "pooling": lambda x, out: aten.adaptive_avg_pool2d.out(x, [4, 3], out=out),
    "pooling 3-D": lambda x, out: aten.adaptive_avg_pool3d.out(x, [2, 4, 3], out=out),
}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", OUT_FORMS)
def test_out_forms_reach_our_kernels(device, name, memory_format):
    x = torch.randn(2, 4, 6, 8, device=device).contiguous(memory_format=memory_format)
    call, empty = OUT_FORMS[name], partial(x.new_empty, 0, dtype=torch.int64 if "nonzero" in name else x.dtype)
    if name == "nonzero_static":
        empty = partial(x.new_empty, 7, 4, dtype=torch.int64)
    expected = call(x, empty())
    with ops.enabled():
        for out in (empty(), torch.zeros_like(expected)):
            assert ops.explain(call, x, out).kernels
            assert call(x, out) is out
            assert_same_layout(out, expected)
            assert_close(out, expected)
        gapped = expected.new_zeros(*expected.shape, 2)
        if "pooling" not in name:  # which restrides its out
            assert_close(call(x, gapped[..., 0]), expected)
            assert not gapped[..., 1].any()


def test_nonzero_static_resizes_out_as_pytorch_does(device):
    x = torch.randn(2, 4, 6, device=device)
    expected = OUT_FORMS["nonzero_static"](x, x.new_empty(0, dtype=torch.int64))
    with ops.enabled():
        assert_close(OUT_FORMS["nonzero_static"](x, expected.new_empty(0)), expected, check_stride=True)


@pytest.mark.skipif(not HAS_LANCZOS, reason="needs a later PyTorch")
def test_lanczos_reaches_our_kernels(device):
    x, resize = torch.randn(2, 3, 9, 8), partial(F.interpolate, size=(5, 13), mode="lanczos", antialias=True)
    expected = resize(x)
    with ops.enabled():
        y = resize(x.to(device).requires_grad_())
        assert len(ops.explain(gradient_of, resize, x.to(device), y).kernels) == 2
    assert_close(y.cpu(), expected)


DECOMPOSED_CALLS = [
    ((2, 3, 20, 20), (None, False, [1.02, 1.02])),
    ((2, 3, 300, 417), ([411, 290], False, None)),
    ((2, 16, 20, 20), ([7, 31], 1, None)),
    ((2, 3, 20, 20), (None, True, [2, 2])),
]


@pytest.mark.parametrize(("shape", "arguments"), DECOMPOSED_CALLS, ids=str)
@pytest.mark.parametrize("name", ["_upsample_linear_vec", "upsample_bicubic2d_vec"])
def test_the_deterministic_decompositions_keep_their_values(device, name, shape, arguments):
    """F.interpolate calls these on CUDA in deterministic mode, depending on the release."""
    x = torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)

    def resize(x):
        return getattr(decompositions, name)(x, *arguments)

    expected = resize(x)
    expected_gradient = gradient_of(resize, x, expected)
    with ops.enabled():
        assert sum("resize" in kernel for kernel in ops.explain(gradient_of, resize, x, expected).kernels) == 2
        assert_same_layout(resize(x), expected)
        assert_same_layout(gradient_of(resize, x, expected), expected_gradient)
        assert_close([resize(x), gradient_of(resize, x, expected)], [expected, expected_gradient], atol=3e-5, rtol=0)


@pytest.mark.parametrize(
    "arguments",
    [{"scale_factor": 1.02}, {"size": 9, "align_corners": 1}, {"scale_factor": torch.tensor(2.0)}, {"size": 0}],
    ids=str,
)
@pytest.mark.parametrize("rank", [2, 3])
def test_deterministic_mode_keeps_pytorchs_values_and_arguments(cuda, deterministic, rank, arguments):
    x = torch.randn(2, 3, *[20] * rank, device=cuda)

    def outcome():
        try:
            return F.interpolate(x, mode="bilinear" if rank == 2 else "trilinear", **arguments)
        except (TypeError, RuntimeError, ZeroDivisionError) as error:
            return repr(error)

    expected = outcome()
    with ops.enabled():
        assert outcome() == expected if isinstance(expected, str) else torch.allclose(outcome(), expected, atol=1e-5)


def backward_kernels(function, x):
    return ops.explain(function(x.detach().requires_grad_()).sum().backward).kernels


@pytest.mark.usefixtures("fresh_compiler")
def test_compiling_in_another_thread_or_with_another_pass(device):
    x, seen = torch.randn(2, 3, 5, 5, device=device), []
    with ops.enabled(), ThreadPoolExecutor(1) as pool:
        compiled = torch.compile(lambda x: F.interpolate(x, 11, mode="bilinear"))
        assert pool.submit(backward_kernels, compiled, x).result()
        with torch._inductor.config.patch(pre_grad_custom_pass=seen.append):
            assert backward_kernels(torch.compile(lambda x: F.interpolate(x, 12, mode="bilinear")), x)
    assert seen


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_calls_by_keyword(device):
    def resize(x):
        return (
            aten.upsample_bilinear2d.default(self=x, output_size=[9, 7], align_corners=False)
            + aten.upsample_bicubic2d.vec(input=x, output_size=[9, 7], align_corners=True, scale_factors=None)
            + aten.upsample_bilinear2d.default(x, [9, 7], False, scales_h=1.8, scales_w=1.4)
            + F.interpolate(input=x, size=(9, 7))
        )

    x = torch.randn(2, 3, 5, 5, device=device)
    expected = resize(x)
    with ops.enabled():
        compiled = torch.compile(resize, fullgraph=True)
        assert_close(compiled(x.requires_grad_()), expected)
        assert len(backward_kernels(compiled, x)) >= 3


@pytest.mark.skipif(not hasattr(aten, "_upsample_inter_area2d"), reason="needs a later PyTorch")
@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_inter_area():
    x, resize = torch.randn(1, 3, 9, 8), partial(F.interpolate, size=(4, 5), mode="inter-area")
    expected = resize(x)
    with ops.enabled():
        assert_close(torch.compile(lambda x: resize(x), fullgraph=True)(x), expected)


def test_a_mode_or_keyword_of_a_later_release_is_left_alone(monkeypatch):
    x = torch.randn(1, 1, 4, 4)
    monkeypatch.setattr(compiled_resize, "_SPELLINGS", [(lambda x, **_: -x, compiled_resize._read_interpolate)])
    for arguments in ({"mode": "spline"}, {"mode": "bicubic", "border": "wrap"}):
        assert torch.equal(compiled_resize.routed(0, x, size=4, **arguments), -x)


def test_a_device_without_our_kernels_is_left_alone(monkeypatch):
    monkeypatch.setattr(extension, "has_kernels_for", lambda device: False)
    x = torch.randn(1, 3, 5, 5)
    compiled = partial(compiled_resize.routed, compiled_resize.INDICES[id(F.interpolate)])
    with ops.enabled():
        assert not ops.explain(decompositions._upsample_linear_vec, x, [9, 9], False, None).kernels
        with FakeTensorMode() as mode:
            y = compiled(mode.from_tensor(x).requires_grad_(), 9, mode="bicubic")
    assert y.grad_fn.name() != "InterpolateBackward"


def test_a_cpu_only_binary_knows_that_it_is():
    if "-" in extension.__file__.rpartition("/")[2]:
        pytest.skip("this binary has CUDA kernels")
    assert (extension.has_kernels_for("cpu"), extension.has_kernels_for("cuda:0")) == (True, False)


@contextlib.contextmanager
def another_librarys_triu(calls):
    def triu(x, diagonal=0):
        calls.append(x)
        return x

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("triu", triu, "CPU")
        yield


@pytest.mark.filterwarnings("ignore:.*Warning only once")
def test_another_library_may_take_back_the_kernel_that_we_displaced():
    deep, calls = torch.randn([2] * 17).permute(*range(16, -1, -1)), []
    expected = deep.triu()
    with contextlib.ExitStack() as other:
        other.enter_context(another_librarys_triu(calls))
        with ops.enabled():
            deep.triu()
            other.close()
            assert torch.equal(deep.triu(), expected)
            assert ops.explain(torch.triu, torch.ones(2, 2)).kernels
    assert len(calls) == 1
    assert not ops.explain(torch.triu, torch.ones(2, 2)).kernels


@pytest.mark.filterwarnings("ignore:.*Warning only once")
def test_only_a_refusal_goes_to_pytorch():
    calls = []
    with another_librarys_triu(calls), ops.enabled():
        torch.ones(2).triu()
        with pytest.raises(RuntimeError, match="allocate"):  # raised by c10, like a failed assertion
            torch.ones(1, 1).expand(2**30, 2**30).triu()
    assert [x.dim() for x in calls] == [1]
