"""enable(), disable() and enabled(), in eager mode and under torch.compile."""

import copy
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import CALLS_PER_SEED, assert_identical, assert_near, assert_same_layout, gradient_of, random_tensor
from resize_calls import BAD_CALLS, random_call
from torch import nn
from torch.nn.functional import interpolate as imported_early
from torch.testing import assert_close

import torch_indexops as ops

SPELLINGS = {
    "imported by name": lambda x: imported_early(x, scale_factor=2, mode="bicubic"),
    "1-D": lambda x: F.interpolate(x[0], 11, mode="linear"),
    "3-D": lambda x: F.interpolate(x[None], (3, 9, 5), mode="trilinear", align_corners=True),
    "antialias": lambda x: F.interpolate(x, 3, mode="bilinear", antialias=True),
    "Upsample": nn.Upsample(scale_factor=2),
    "UpsamplingBilinear2d": nn.UpsamplingBilinear2d(9),
    "PixelShuffle": nn.PixelShuffle(2),
    "pixel_unshuffle": lambda x: torch.pixel_unshuffle(x, 2),
    "pooling": nn.AdaptiveAvgPool2d((None, 3)),
    "pooling of one image": lambda x: F.adaptive_avg_pool2d(x[0], 4),
    "pooling 1-D": lambda x: F.adaptive_avg_pool1d(x[0], 3),
    "pooling 3-D": lambda x: F.adaptive_avg_pool3d(x, 3),
    "masked_fill": lambda x: x.masked_fill(x > 0, 2),
    "masked_fill_": lambda x: (x * 2).masked_fill_(x > 0, torch.tensor(2)),
    "triu": lambda x: x.triu(1),
    "tril_": lambda x: (x * 2).tril_(),
    "where": lambda x: torch.where(x > 0)[2],
    "argwhere": torch.argwhere,
    "nonzero_static": lambda x: x.nonzero_static(size=5),
    "boolean index": lambda x: x[x > 0],
}


def is_on():
    return bool(ops.explain(torch.triu, torch.ones(2, 2)).kernels)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_reaches_our_kernels_and_keeps_its_result(device, name, memory_format):
    function = SPELLINGS[name]
    x = torch.randn(2, 4, 6, 8, device=device).contiguous(memory_format=memory_format).requires_grad_()
    expected = function(x)
    grad = torch.randn_like(expected) if expected.requires_grad else None
    expected_grad = grad is not None and gradient_of(function, x, grad)
    with ops.enabled():
        assert ops.explain(function, x).kernels
        actual = function(x)
        assert_same_layout(actual, expected)
        assert_close(actual, expected)
        if grad is not None:
            assert name == "boolean index" or ops.explain(torch.autograd.grad, actual, x, grad).kernels
            assert_same_layout(gradient_of(function, x, grad), expected_grad)
            assert_close(gradient_of(function, x, grad), expected_grad)


def test_the_switch_and_the_function_give_the_same_bits(device):
    rng = random.Random(0)
    with ops.enabled():
        for _ in range(CALLS_PER_SEED):
            shape, arguments = random_call(rng, pytorch_has_it=True)
            x = random_tensor(rng, shape, torch.float32, device)
            plain, ours = partial(F.interpolate, **arguments), partial(ops.interpolate, **arguments)
            y = ours(x)
            if arguments["mode"] != "area" or y.shape[2:].numel() > 1:  # PyTorch takes a mean instead
                assert_identical(plain(x), y, f"{shape} {arguments}")
                assert torch.equal(gradient_of(plain, x, y), gradient_of(ours, x, y)), f"{shape} {arguments}"


def test_errors_stay_pytorchs(device):
    x = torch.ones(3, 3, device=device)
    bad_calls = [
        partial(F.interpolate, torch.zeros(shape, device=device), **arguments) for shape, arguments in BAD_CALLS
    ]
    bad_calls += [x[0].triu, x[0].tril_, partial(x.masked_fill, x, 0), partial(x.half().masked_fill_, x > 0, 1e9)]
    bad_calls += [partial(F.pixel_shuffle, x[None], 2), partial(x.nonzero_static, size=-1)]

    def error_of(call):
        with pytest.raises((RuntimeError, TypeError, ValueError)) as error:
            call()
        return error.type, str(error.value)

    def errors():
        return [error_of(call) for call in bad_calls]

    expected = errors()
    with ops.enabled():
        assert errors() == expected
        with pytest.raises(RuntimeError, match="do not share memory"):
            x[:1].expand(3, 3).triu_()


def test_calls_that_we_do_not_cover_go_to_pytorch(device):
    deep = torch.randn([2] * 17, device=device).permute(*range(16, -1, -1))
    image = torch.randn(1, 1, 4, 4, device=device)
    calls = [deep.triu, partial(torch.ops.aten.upsample_bilinear2d, image, [7, 7], False, 3.0, 3.0)]
    expected = [call() for call in calls]
    with ops.enabled():
        assert [ops.explain(call).kernels for call in calls] == [(), ()]
        assert_close([call() for call in calls], expected, atol=0, rtol=0)


def test_it_nests_and_undoes_itself():
    def state():
        decompositions = torch._decomp.decompositions
        return torch._inductor.config.pre_grad_custom_pass, decompositions._upsample_linear_vec, is_on()

    import torch._inductor.config

    before = state()
    ops.enable()
    with pytest.raises(KeyError), ops.enabled():
        raise KeyError
    assert is_on()
    ops.disable()
    ops.disable()
    assert state() == before
    with ops.enabled():
        assert is_on()
    assert not is_on()


def test_it_may_be_turned_while_another_thread_runs_ops():
    x, turning = torch.randn(1, 2, 6, 6), True

    def run():
        return F.interpolate(x, scale_factor=2), x.triu(), x.nonzero()

    def keep_running(expected):
        while turning:
            assert all(map(torch.equal, run(), expected))

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(keep_running, run())
        for _ in range(100):
            with ops.enabled():
                time.sleep(0.001)
        turning = False
        other.result()


def test_it_prints_nothing():
    program = "import torch, torch_indexops; torch_indexops.enable(); torch.ones(2, 2).triu()"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


MODES = [(1, "linear"), (2, "bilinear"), (3, "trilinear"), (2, "bicubic"), (2, "area"), (3, "area"), (2, "nearest")]


@pytest.mark.parametrize(("rank", "mode", "antialias"), [*((*mode, False) for mode in MODES), (2, "bicubic", True)])
def test_deterministic_mode_trains_on_our_kernels(device, rank, mode, antialias, deterministic):
    x = torch.randn(2, 3, *[5] * rank, device=device, requires_grad=True)
    with ops.enabled():
        y = F.interpolate(x, 9, mode=mode, antialias=antialias)
        assert ops.explain(y.sum().backward).kernels
    assert_identical(y, ops.interpolate(x, 9, mode=mode, antialias=antialias))


@pytest.mark.parametrize("deterministic_mode", [False, True])
def test_autocast_keeps_its_dtype_and_skips_the_cast(cuda, deterministic_mode, request):
    if deterministic_mode:
        request.getfixturevalue("deterministic")
    x = torch.randn(2, 3, 5, 5, device=cuda).bfloat16().contiguous(memory_format=torch.channels_last).requires_grad_()
    with torch.autocast(cuda, torch.bfloat16):
        expected = F.interpolate(x, 9, mode="bilinear")
        with ops.enabled():
            actual = F.interpolate(x, 9, mode="bilinear")
    assert_same_layout(actual, expected)
    assert_close(actual, expected)
    assert deterministic_mode or actual.grad_fn.next_functions[0][0].variable is x


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(18, 5, 1)
        self.shuffle, self.upsample = nn.PixelShuffle(2), nn.Upsample(scale_factor=2)

    def forward(self, x):
        features = self.encode(x).tanh()
        context = F.interpolate(F.adaptive_avg_pool2d(features, 3), x.shape[2:], mode="bicubic")
        logits = self.decode(torch.cat([self.upsample(features), context, self.shuffle(features)], 1))
        return F.interpolate(logits, scale_factor=2, mode="bilinear").relu_()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_segmentation_network_trains_the_same(device, compiled, fresh_compiler):
    images = torch.randn(4, 3, 12, 16, device=device)
    labels = F.interpolate(images, scale_factor=2, mode="bilinear").argmax(1)
    network = Segmenter().to(device)

    def train(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
        for _ in range(15):
            losses.append(F.cross_entropy(model(images), labels))
            optimizer.zero_grad()
            backward = ops.explain(losses[-1].backward)
            optimizer.step()
        return torch.stack(losses).detach(), backward.kernels

    expected, _ = train(copy.deepcopy(network))
    with ops.enabled():
        actual, kernels = train(torch.compile(network, fullgraph=True) if compiled else network)
    assert expected[-1] < 0.8 * expected[0]
    assert_close(actual, expected, atol=2e-3, rtol=2e-3)  # convolutions may use TF32
    assert sum(kernel.startswith("resize") for kernel in kernels) == 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_backward_is_the_transpose_of_compiled_forward(device, dynamic, fresh_compiler):
    def resize(x):
        jittered = F.interpolate(x, scale_factor=1.02, mode="bilinear")
        checkpointed = torch.utils.checkpoint.checkpoint(F.interpolate, x, (4, 22), use_reentrant=False)
        return (
            jittered,
            checkpointed,
            F.interpolate(x, scale_factor=2.0, mode="nearest-exact"),
            F.interpolate(x, 41, mode="bilinear"),
        )

    x = torch.randn(2, 3, 28, 26, device=device, requires_grad=True)
    with ops.enabled():
        outputs = torch.compile(resize, fullgraph=True, dynamic=dynamic)(x)
        assert_close(outputs, resize(x), atol=1e-4, rtol=1e-4)
        grads = [torch.randn_like(y) for y in outputs]
        assert len(ops.explain(torch.autograd.backward, outputs, grads).kernels) >= 3
        assert_close(x.grad, gradient_of(resize, x, grads))
    assert_close(
        (x * x.grad).sum(), sum((y * grad).sum() for y, grad in zip(outputs, grads, strict=True)), atol=0.01, rtol=0
    )


def test_compiled_code_follows_the_switch_both_ways(device, fresh_compiler):
    seen = []
    compiled = torch.compile(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear").sin())
    x = torch.randn(2, 3, 5, 5, device=device).bfloat16().requires_grad_()

    def step():
        with torch.autocast(device, torch.bfloat16):
            y = compiled(x)
        return y.dtype, bool(ops.explain(y.sum().backward).kernels)

    dtype, ran_ours = step()
    assert not ran_ours
    with torch._inductor.config.patch(pre_grad_custom_pass=seen.append), ops.enabled():
        assert step() == (dtype, True)
    assert seen
    with ops.enabled():
        assert step() == (dtype, True)
    assert step() == (dtype, False)


def test_compiled_inference_and_training_agree(device, fresh_compiler):
    def resize(x):
        return [F.interpolate(x, scale_factor=1.05, mode=mode) for mode in ("nearest", "bilinear")]

    x, compiled = torch.randn(1, 3, 16, 100, device=device), torch.compile(resize)
    expected = resize(x)
    with ops.enabled():
        for input in (x, x.clone().requires_grad_()):
            assert_close(compiled(input), expected, atol=1e-4, rtol=0)
            assert len(ops.explain(compiled, input).kernels) == 2


def test_compiled_pooling_takes_new_sizes(device, fresh_compiler):
    def pool(x):
        return F.adaptive_avg_pool2d(x, (x.shape[2] // 2, x.shape[3] // 3))

    inputs, compiled = (
        [torch.randn(2, 3, size, 21, device=device) for size in (10, 14)],
        torch.compile(pool, dynamic=True),
    )
    expected = list(map(pool, inputs))
    with ops.enabled(), torch._dynamo.config.patch(error_on_recompile=True):
        assert_close(list(map(compiled, inputs)), expected)
        assert ops.explain(compiled, inputs[1]).kernels


@pytest.mark.parametrize("resize", [F.interpolate, ops.interpolate], ids=["switch", "function"])
def test_a_compiled_batch_whose_size_depends_on_data(device, resize, fresh_compiler):
    x, keep = torch.randn(3, 5, 5, 4, device=device).permute(0, 3, 1, 2), torch.tensor([1, 0, 1], device=device) > 0
    expected = F.interpolate(x[keep], 9, mode="bicubic")
    with ops.enabled(), torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(torch.compile(lambda x: resize(x[keep], 9, mode="bicubic"), fullgraph=True)(x), expected)


def test_an_exported_program_compiles_with_our_backward(device, fresh_compiler):
    x = torch.randn(2, 3, 5, 5, device=device, requires_grad=True)
    module = nn.Upsample(scale_factor=2.5, mode="bilinear", align_corners=True)
    with ops.enabled():
        y = torch.compile(torch.export.export(module, (x,)).module())(x)
        assert ops.explain(y.backward, y.detach()).kernels
    assert_close(x.grad, gradient_of(module, x, y.detach()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((1, 8, 40001), (5000,)), ((1, 64, 100, 100), (33, 33)), ((3, 17, 33, 3, 8), (66, 17, 1))],
    ids=str,
)
def test_a_strong_shrink_on_the_cpu_keeps_our_guarantees(shape, size, dtype):
    """Whichever kernel the switch gives the forward pass."""
    mode = ["linear", "bilinear", "trilinear"][len(size) - 1]
    x = torch.randn(shape, dtype=dtype).movedim(1, -1).contiguous().movedim(-1, 1)
    with ops.enabled():
        assert F.interpolate(torch.ones_like(x), size, mode=mode).eq(1).all()
        assert_near(F.interpolate(x, size, mode=mode), ops.interpolate(x, size, mode=mode))
