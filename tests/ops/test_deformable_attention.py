"""deformable_attention against Hugging Face's in float64, and its swap into their models."""

import copy
import pickle
import random
from functools import partial

import pytest
import torch
from helpers import CALLS_PER_SEED, FLOATS, LAYOUTS, SEEDS, assert_identical, assert_near, random_tensor, with_layout
from sampling import with_gradients

import torch_indexops as ops
from torch_indexops._functional.sample import deformable_attention_in_pytorch

SHAPES = [(5, 4), (2, 3)]


def attention(function, shapes=SHAPES):
    return lambda value, locations, weights: function(value, shapes, locations, weights)


def hugging_faces(*arguments):
    from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention

    return multi_scale_deformable_attention(*arguments)


def inputs(device, queries=7, points=3):
    return [
        torch.rand(shape, device=device)
        for shape in [(2, 26, 2, 8), (2, queries, 2, 2, points, 2), (2, queries, 2, 2, points)]
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        shapes = [[round(24 ** rng.random()) for _ in range(2)] for _ in range(rng.randint(1, 5))]
        batch, heads, channels = rng.randint(1, 3), rng.choice([1, 3, 8]), rng.choice([1, 4, 6, 16, 32, 32, 48])
        samples = (batch, round(400 ** rng.random()), heads, len(shapes), rng.choice([1, 3, 4, 9]))
        value = random_tensor(rng, (batch, sum(h * w for h, w in shapes), heads, channels), rng.choice(FLOATS), device)
        dtype = value.dtype if value.dtype == torch.float64 else rng.choice([value.dtype, torch.float32])
        locations = ((torch.randint(-8, 72, (*samples, 2), device=device) * 2 + 1) / 128).to(dtype)
        tensors = [value, with_layout(locations, rng.choice(LAYOUTS), rng), random_tensor(rng, samples, dtype, device)]
        grad = random_tensor(rng, (*samples[:2], heads * channels), value.dtype, device)
        actual = with_gradients(attention(ops.deformable_attention, shapes), tensors, grad)
        expected = with_gradients(attention(hugging_faces, shapes), [x.double() for x in tensors], grad.double())
        for ours, theirs, like in zip(actual, expected, [value, *tensors], strict=True):
            assert ours.dtype == like.dtype and ours.is_contiguous()
            assert_near(
                ours,
                theirs,
                f"{shapes} {samples} {value.shape}",
                tolerance=2e-5 if like.dtype == torch.float32 else None,
            )


def test_the_plain_version_agrees_too():
    tensors = inputs("cpu")
    torch.testing.assert_close(attention(deformable_attention_in_pytorch)(*tensors), attention(hugging_faces)(*tensors))


def test_gradients_repeat(device, deterministic):
    tensors, grad = inputs(device, queries=3000), torch.randn(2, 3000, 16, device=device)
    runs = [with_gradients(attention(ops.deformable_attention), tensors, grad) for _ in range(2)]
    for first, second in zip(*runs, strict=True):
        assert_identical(first, second)


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(device, wanted):
    tensors, grad = inputs(device), torch.randn(2, 7, 16, device=device)
    expected = with_gradients(attention(ops.deformable_attention), tensors, grad)[1 + wanted]
    leaf = tensors[wanted].requires_grad_()
    assert_identical(torch.autograd.grad(attention(ops.deformable_attention)(*tensors), leaf, grad)[0], expected)


def test_shapes_may_be_a_tensor(device):
    tensors = inputs(device)
    expected = attention(ops.deformable_attention)(*tensors)
    for shapes in (torch.tensor(SHAPES, device=device), list(torch.tensor(SHAPES))):
        assert_identical(attention(ops.deformable_attention, shapes)(*tensors), expected)


@pytest.mark.parametrize("sizes", [{"queries": 0}, {"points": 0}], ids=str)
def test_nothing_to_sample(device, sizes):
    tensors = inputs(device, **sizes)
    results = with_gradients(
        attention(ops.deformable_attention), tensors, torch.ones(2, tensors[1].shape[1], 16, device=device)
    )
    assert all((result == 0).all() for result in results)


def test_per_example_gradients(device):
    value, locations, weights = inputs(device)

    def gradient(function):
        return torch.func.grad(lambda at: function(value, SHAPES, at, weights).square().sum())

    examples = torch.stack([locations, locations / 2])
    expected = torch.stack([gradient(hugging_faces)(example) for example in examples])
    torch.testing.assert_close(torch.vmap(gradient(ops.deformable_attention))(examples), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no tracer")
def test_a_trace_may_take_the_shapes_from_tensors():
    def attend(first, second, *tensors):
        return attention(ops.deformable_attention, [first.shape, second.shape])(*tensors)

    arguments = (*(torch.empty(shape) for shape in SHAPES), *inputs("cpu"))
    torch.testing.assert_close(torch.jit.trace(attend, arguments)(*arguments), attend(*arguments))


def test_a_second_derivative_is_an_error():
    value, locations, weights = (tensor.requires_grad_() for tensor in inputs("cpu"))
    (gradient,) = torch.autograd.grad(
        ops.deformable_attention(value, SHAPES, locations, weights).sum(), value, create_graph=True
    )
    with pytest.raises(RuntimeError, match="deformable_attention_backward is not implemented"):
        gradient.sum().backward()


BAD_CALLS = [
    (lambda v, x, w: (v[0], SHAPES, x, w), ValueError, "value of shape"),
    (lambda v, x, w: (v, [(5, 4), (2, 2)], x, w), ValueError, "24 pixels of spatial_shapes, got 26"),
    (lambda v, x, w: (v, [(-5, -4), (2, 3)], x, w), ValueError, "sides from 1"),
    (lambda v, x, w: (v, [(1, 1)] * 26, x, w), ValueError, "1 to 16 pairs"),
    (lambda v, x, w: (v, [5, 4, 2, 3], x, w), TypeError, "pairs of integers"),
    (lambda v, x, w: (v, [(2, 13)], x, w), ValueError, r"sampling_locations of shape \(2, Q, 2, 1, points, 2\)"),
    (lambda v, x, w: (v, SHAPES, x, w[:, 1:]), ValueError, "attention_weights of shape"),
    (lambda v, x, w: (v, SHAPES, x.double(), w), RuntimeError, "float64 or none"),
]


@pytest.mark.parametrize(("change", "error", "message"), BAD_CALLS)
def test_bad_calls_name_what_is_wrong(device, change, error, message):
    with pytest.raises(error, match=f"deformable_attention: .*{message}"):
        ops.deformable_attention(*change(*inputs(device)))


def test_opcheck_and_compile(device, fresh_compiler):
    value, locations, weights = (tensor.requires_grad_() for tensor in inputs(device))
    torch.library.opcheck(torch.ops.indexops.deformable_attention, (value, [5, 4, 2, 3], locations, weights))
    call, grad = attention(ops.deformable_attention), torch.randn(2, 7, 16, device=device)
    runs = [
        with_gradients(function, [value, locations, weights], grad)
        for function in (call, torch.compile(call, fullgraph=True))
    ]
    for eager, compiled in zip(*runs, strict=True):
        assert_identical(compiled, eager)


def tiny_model(name):
    import transformers as hf

    stages = {"out_features": ["stage2", "stage3", "stage4"]}
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 32], "depths": [1] * 4}
    swin = partial(hf.SwinConfig, embed_dim=8, depths=[1] * 4, num_heads=[1] * 4)
    layers = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 4}
    if name == "deformable_detr":
        return hf.DeformableDetrModel(
            hf.DeformableDetrConfig(backbone_config=hf.ResNetConfig(**resnet, **stages), d_model=32, **layers)
        )
    if name == "rt_detr":
        backbone = hf.RTDetrResNetConfig(**resnet, **stages)
        return hf.RTDetrModel(
            hf.RTDetrConfig(
                backbone_config=backbone, d_model=32, encoder_hidden_dim=32, decoder_in_channels=[32] * 3, **layers
            )
        )
    if name == "grounding_dino":
        text = {"model_type": "bert", "hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8}
        return hf.GroundingDinoModel(
            hf.GroundingDinoConfig(backbone_config=swin(**stages), text_config=text, d_model=32, **layers)
        )
    sizes = {"hidden_dim": 32, "feature_size": 32, "mask_feature_size": 32}
    return hf.Mask2FormerModel(hf.Mask2FormerConfig(backbone_config=swin(out_indices=[1, 2, 3, 4]), **sizes, **layers))


@pytest.mark.parametrize(
    ("name", "count"), [("deformable_detr", 3), ("rt_detr", 2), ("grounding_dino", 3), ("mask2former", 1)]
)
def test_hugging_face_models_keep_their_results(device, name, count):
    plain = tiny_model(name).to(device).eval()
    fused = copy.deepcopy(plain)
    assert [ops.fuse_deformable_attention(fused) for _ in range(2)] == [count, 0]
    assert list(fused.state_dict()) == list(plain.state_dict())
    arguments = {"pixel_values": torch.randn(2, 3, 128, 160, device=device)}
    if name == "grounding_dino":
        arguments["input_ids"] = torch.tensor([[101, 7, 1012, 102]] * 2, device=device)

    def step(model):
        outputs = model(**arguments)
        states = outputs.transformer_decoder_last_hidden_state if name == "mask2former" else outputs.last_hidden_state
        offsets = [parameter for key, parameter in model.named_parameters() if "sampling_offsets.weight" in key]
        return states, torch.autograd.grad(states.sin().sum(), offsets)

    # The untrained points lie on pixels, where rounding decides the slope.
    for model in (plain, fused):
        for key, parameter in model.named_parameters():
            parameter.data += 0.3 * ("sampling_offsets.bias" in key)
    torch.testing.assert_close(step(fused), step(plain), rtol=1e-2, atol=1e-3)
    for model, calls in [(plain, 0), (copy.deepcopy(fused), count)]:
        kernels = ops.explain(model, **arguments).kernels
        assert (
            sum(kernel in ("sample_cpu", "sample_wide_kernel", "sample_narrow_kernel") for kernel in kernels) == calls
        )


def test_a_fused_mask2former_layer_pickles_and_compiles(fresh_compiler):
    layer = tiny_model("mask2former").pixel_level_module.decoder.encoder.layers[0].self_attn
    ops.fuse_deformable_attention(layer)
    layer = pickle.loads(pickle.dumps(layer))
    states, shapes = torch.randn(1, 29, 32), [*SHAPES, (1, 3)]
    call = partial(
        torch.compile(layer, backend="eager"), states, None, states, None, None, torch.rand(1, 29, 3, 2), shapes
    )
    assert list(ops.explain(call).kernels) == ["sample_cpu"]
