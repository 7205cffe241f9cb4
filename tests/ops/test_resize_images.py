"""resize_images against Pillow itself."""

import random
from functools import partial

import numpy
import pillow_reference
import pytest
import torch
from helpers import (
    CALLS_PER_SEED,
    FLOATS,
    SEEDS,
    assert_identical,
    assert_same_layout,
    log_uniform,
    poison_next_result,
    random_tensor,
)
from PIL import Image
from pillow_reference import MODES
from torch.testing import assert_close

import torch_indexops as ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(*shape, device="cpu"):
    return torch.randint(256, shape, dtype=torch.uint8, device=device)


def assert_equals_pillow(images, size, *, channels_last=False, **options):
    context = f"{[(tuple(image.shape), image.stride()) for image in images[:4]]} {size} {channels_last} {options}"
    expected = pillow_reference.resize_images(images, size, **options)
    poison_next_result(sum(image.numel() for image in expected), expected[0].dtype, images[0].device)
    results = ops.resize_images(images, size, channels_last=channels_last, **options)
    assert isinstance(results, list) == isinstance(size, list), context
    for result, image in zip(results, expected, strict=True):
        laid_out = image.movedim(0, -1).contiguous().movedim(-1, 0) if channels_last else image
        assert_identical(result, laid_out.to(images[0].device), context)


def random_box(rng, height, width):
    rows, columns = rng.randint(1, height), rng.randint(1, width)
    return rng.randint(0, height - rows), rng.randint(0, width - columns), rows, columns


def random_call(rng, device):
    def side():
        return rng.choice([log_uniform(rng, 700), rng.randint(1, 300), 16 * rng.randint(1, 12)])

    count, channels = rng.randint(1, 4), rng.choice([1, 2, 3, 3, 3, 4, 5, 8, 9])
    if rng.random() < 0.2:
        images = random_tensor(rng, [count, channels, side(), side()], torch.uint8, device)
    else:
        images = [random_tensor(rng, [1, channels, side(), side()], torch.uint8, device)[0] for _ in range(count)]
    options = {"mode": rng.choice(MODES), "channels_last": rng.random() < 0.4}
    if rng.random() < 0.4:
        options["boxes"] = [random_box(rng, *image.shape[1:]) for image in images]
    if rng.random() < 0.4:
        options["flips"] = [rng.random() < 0.5 for _ in images]
    if rng.random() < 0.5:
        options["out_dtype"] = rng.choice(FLOATS)
    if rng.random() < 0.4:
        options |= {name: [rng.uniform(0.1, 1) for _ in range(rng.choice([1, channels]))] for name in ("mean", "std")}
    own_sizes = [tuple(rng.choice([side(), side(), extent]) for extent in image.shape[1:]) for image in images]
    size = rng.choice([own_sizes[0], own_sizes[0], own_sizes, log_uniform(rng, 60)])
    if isinstance(size, int) or rng.random() < 0.2:
        options["center_crop"] = rng.choice([log_uniform(rng, 100), (side(), side())])
    return images, size, options


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls_have_pillows_bits(device, seed):
    rng = random.Random(seed)
    for _ in range(CALLS_PER_SEED):
        images, size, options = random_call(rng, device)
        assert_equals_pillow(images, size, **options)


@pytest.mark.parametrize("mode", MODES)
def test_every_pair_of_small_sizes(device, mode):
    """Whole and simple ratios put samples on the edges of windows, and weights on ties."""
    pairs = [(before, after) for before in range(1, 41) for after in range(1, 41)]
    images = [noise(1, 2, before, device=device) for before, _ in pairs]
    assert_equals_pillow(images, [(2, after) for _, after in pairs], mode=mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((1080, 1920), (224, 224)),
        ((3000, 1100), (97, 64)),
        ((3, 70_001), (5, 2)),
        ((40_000, 3), (3, 7)),
        ((2, 3), (9, 30_001)),
    ],
    ids=str,
)
def test_large_sizes_and_ratios(device, mode, before, after):
    interleaved = noise(*before, 3, device=device).movedim(-1, 0)
    assert_equals_pillow([interleaved, interleaved.contiguous()], after, mode=mode, flips=[True, False])


@pytest.mark.parametrize("mode", ["bicubic", "lanczos"])
def test_overshoot_is_clamped_after_each_pass(device, mode):
    assert_equals_pillow([noise(3, 50, 60, device=device) // 128 * 255], (171, 83), mode=mode)


@pytest.mark.parametrize(
    ("version", "shape", "is_height_first"),
    [
        ((9, 5), (707, 7), False),
        ((12, 1), (707, 7), False),
        ((12, 2), (707, 7), True),
        ((12, 3), (700, 7), False),
        ((13, 0), (700, 7), True),
        ((13, 0), (46, 8), True),
        ((14, 0), (45, 8), False),
    ],
    ids=str,
)
def test_each_release_of_pillow_has_its_order_of_passes(device, version, shape, is_height_first):
    image, (height, width) = noise(3, *shape, device=device), (39, 5)

    def in_two_calls(between):
        return pillow_reference.resize_images(pillow_reference.resize_images([image], between), (height, width))[0]

    width_first, height_first = in_two_calls((shape[0], width)), in_two_calls((height, shape[1]))
    assert not torch.equal(width_first, height_first)
    result = ops.resize_images([image], (height, width), pillow_version=version)[0].cpu()
    assert torch.equal(result, height_first if is_height_first else width_first)


def test_an_rgb_image_is_its_bands():
    photo = noise(37, 53, 3)
    expected = numpy.array(Image.fromarray(photo.numpy()).resize((20, 30), Image.Resampling.BICUBIC))
    result = ops.resize_images([photo.movedim(-1, 0)], (30, 20), mode="bicubic")
    assert torch.equal(result[0].movedim(0, -1), torch.from_numpy(expected))


def test_arguments_may_be_tensors_or_arrays(device):
    images = [noise(3, 20, 30, device=device), noise(3, 25, 12, device=device)]
    options = {"boxes": [(1, 2, 10, 20), (0, 0, 25, 5)], "flips": [True, False], "mean": MEAN, "std": STD}
    sizes = [(7, 9), (8, 3)]
    expected = ops.resize_images(images, sizes, **options)
    for convert in (numpy.array, lambda x: torch.from_numpy(numpy.array(x)), lambda x: list(numpy.array(x))):
        converted = {name: convert(value) for name, value in options.items()}
        assert_close(ops.resize_images(tuple(images), convert(sizes), **converted), expected, atol=0, rtol=0)
    for size in ([6], numpy.int64(6), (6, 9), torch.tensor([6, 9])):
        assert ops.resize_images(images[:1], size).shape == (1, 3, 6, 9)


def test_a_list_may_mix_numbers_of_channels(device):
    images = [noise(channels, 9, 11, device=device) for channels in (1, 3, 4)]
    assert_equals_pillow(images, [(4, 5), (9, 11), (20, 3)], mean=0.5, std=0.25)


def test_nothing_to_resize(device):
    assert ops.resize_images(noise(0, 3, 8, 12, device=device), 4).shape == (0, 3, 4, 6)
    assert ops.resize_images(noise(0, 3, 8, 12, device=device), 4, boxes=[], flips=[]).shape == (0, 3, 4, 6)
    assert ops.resize_images([noise(0, 8, 12, device=device)], (5, 5)).shape == (1, 0, 5, 5)
    assert ops.resize_images([], []) == []


BAD_CALLS = [
    (lambda a, b: ([a, b.float()], {}), TypeError, "image 1 to be uint8, got Float"),
    (lambda a, b: ([a, b.cpu().numpy()], {}), TypeError, "image 1 to be a tensor, got ndarray"),
    (lambda a, b: ([a, b.to("meta")], {}), RuntimeError, "image 1 to be on"),
    (lambda a, b: ([a, b[0]], {}), ValueError, r"image 1 to have shape \(C, H, W\)"),
    (lambda a, b: ([a[None]], {}), ValueError, r"image 0 to have shape \(C, H, W\)"),
    (lambda a, b: ([a, b[:, :0]], {}), ValueError, "image 1 .* sides from 1"),
    (lambda a, b: ([a, b[:1]], {}), ValueError, r"image 1 to give shape \[3, 4, 4\]"),
    (lambda a, b: ([a, b], {"size": 4}), ValueError, "image 1 to give shape .* pass center_crop"),
    (lambda a, b: (a, {}), ValueError, r"a list or an \(N, C, H, W\) tensor"),
    (lambda a, b: ([], {}), ValueError, "at least one image"),
    (lambda a, b: ([a, b], {"size": (4, 0)}), ValueError, "size to be one or two numbers from 1"),
    (lambda a, b: ([a, b], {"size": (4, 4.5)}), TypeError, "size to hold integers"),
    (lambda a, b: ([a, b], {"size": [(4, 4)]}), ValueError, "a size for each of 2 images, got 1"),
    (lambda a, b: ([a, b], {"size": [(4, 4), (4, -1)]}), ValueError, "resize image 1 to sides from 1"),
    (lambda a, b: ([a, b], {"size": 2**24, "center_crop": 4}), ValueError, "resize image 0 to sides from 1"),
    (lambda a, b: ([a, b], {"center_crop": (1, 2, 3)}), ValueError, "center_crop to be one or two"),
    (lambda a, b: ([a, b], {"mode": "area"}), ValueError, "mode 'bilinear', .* got 'area'"),
    (lambda a, b: ([a, b], {"boxes": [(0, 0, 2, 2)]}), ValueError, "a box for each of 2 images, got 1"),
    (lambda a, b: ([a, b], {"boxes": [(0, 0, 2, 2), (0, 0, 2)]}), ValueError, "the box of image 1 as"),
    (lambda a, b: ([a, b], {"boxes": [(0, 0, 2, 2), (0, 0, 2, 2.0)]}), TypeError, "box of image 1 to hold integers"),
    (lambda a, b: ([a, b], {"boxes": [(0, 0, 2, 2), (0, 6, 2, 2)]}), ValueError, r"inside image 1 .* got \[0, 6, 2, 2"),
    (lambda a, b: ([a, b], {"boxes": [(-1, 0, 2, 2)] * 2}), ValueError, "inside image 0"),
    (lambda a, b: ([a, b], {"boxes": [(0, 0, 0, 2)] * 2}), ValueError, "inside image 0"),
    (lambda a, b: ([a, b], {"boxes": [(1, 0, 2**63 - 1, 2)] * 2}), ValueError, "inside image 0"),
    (lambda a, b: ([a, b], {"boxes": torch.ones(2, 4, device="meta")}), ValueError, "boxes on the CPU"),
    (lambda a, b: ([a, b], {"flips": [True]}), ValueError, "a flip for each of 2 images, got 1"),
    (lambda a, b: ([a, b], {"flips": [True, 0.5]}), TypeError, "flip of image 1 to be a bool"),
    (lambda a, b: ([a, b], {"flips": torch.ones(2, 1) > 0}), TypeError, "flip of image 0 to be a bool"),
    (lambda a, b: ([a, b], {"channels_last": torch.contiguous_format}), TypeError, "channels_last to be a bool"),
    (lambda a, b: ([a, b], {"mean": MEAN}), ValueError, "both mean and std"),
    (lambda a, b: ([a, b], {"mean": MEAN[:2], "std": STD}), ValueError, "3 channels of image 0, got 2"),
    (lambda a, b: ([a, b], {"mean": MEAN, "std": (1, 0, 1)}), ValueError, "std without zeros"),
    (lambda a, b: ([a, b], {"mean": 0, "std": 1, "out_dtype": torch.uint8}), TypeError, "out_dtype float16"),
    (lambda a, b: ([a, b], {"out_dtype": torch.int32}), TypeError, "out_dtype uint8, float16"),
    (lambda a, b: ([a, b], {"pillow_version": 13}), ValueError, r"pillow_version to be \(major, minor\)"),
]


@pytest.mark.parametrize(("make", "error", "message"), BAD_CALLS)
def test_bad_calls_name_what_is_wrong(device, make, error, message):
    images, options = make(noise(3, 8, 10, device=device), noise(3, 9, 7, device=device))
    with pytest.raises(error, match=f"resize_images: expected .*{message}"):
        ops.resize_images(images, **{"size": (4, 4)} | options)


def photos(device, count=5):
    return [noise(40 + 7 * index, 61 - 3 * index, 3, device=device).movedim(-1, 0) for index in range(count)]


evaluation_batch = partial(ops.resize_images, size=32, center_crop=28, mean=MEAN, std=STD)


@pytest.mark.parametrize(("name", "size"), [("resize_images", [6, 5]), ("resize_images_each", [6, 5, 3, 9])])
def test_opcheck(device, name, size, fresh_compiler):
    options = {"boxes": [1, 2, 9, 8] * 2, "flips": [0, 1], "mean": MEAN, "std": STD, "channels_last": True}
    torch.library.opcheck(getattr(torch.ops.indexops, name).default, (photos(device, 2), size), options)


def test_one_compiled_graph_serves_all_sizes_and_boxes(device, fresh_compiler):
    def run(images, boxes, flips):
        batch = ops.resize_images(images, (9, 8), boxes=boxes, flips=flips, mean=MEAN, std=STD, channels_last=True)
        return batch + 1, evaluation_batch(images), ops.resize_images(images, [(5, 6), (7, 4)])

    compiled, rng = torch.compile(run, fullgraph=True, dynamic=True), random.Random(0)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for first in range(3):
            images = photos(device)[first : first + 2]
            boxes = torch.tensor([random_box(rng, *image.shape[1:]) for image in images])
            arguments = (images, boxes, torch.tensor([first == 1, first != 1]))
            assert_close(compiled(*arguments), run(*arguments), atol=0, rtol=0)
        with pytest.raises(ValueError, match="inside image 0"):
            compiled(images, boxes + 50, arguments[2])


def test_a_batch_of_any_size_exports(device, fresh_compiler):
    class Preprocess(torch.nn.Module):
        def forward(self, frames):
            return evaluation_batch(frames)

    sizes = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]
    program = torch.export.export(Preprocess(), (noise(2, 3, 40, 50, device=device),), dynamic_shapes=sizes)
    frames = noise(5, 3, 71, 33, device=device)
    assert_identical(program.module()(frames), evaluation_batch(frames))


def test_boxes_and_flips_stay_inputs_of_an_exported_program(device, fresh_compiler):
    class Augment(torch.nn.Module):
        def forward(self, images, boxes, flips):
            return ops.resize_images(images, (8, 8), boxes=boxes, flips=flips)

    images, boxes, flips = photos(device, 2), torch.tensor([[1, 2, 9, 8], [0, 0, 30, 7]]), torch.tensor([True, False])
    program = torch.export.export(Augment(), (images, boxes, flips))
    assert_identical(program.module()(images, boxes + 2, ~flips), Augment()(images, boxes + 2, ~flips))


def test_a_package_made_ahead_of_time_keeps_out_dtype(device, fresh_compiler, tmp_path):
    class Preprocess(torch.nn.Module):
        def forward(self, frames):
            return [
                *(evaluation_batch(frames, out_dtype=dtype, channels_last=True) for dtype in FLOATS),
                *(ops.resize_images(frames, (4, 5), out_dtype=dtype) for dtype in (torch.uint8, torch.bfloat16)),
                *evaluation_batch(frames, size=[(4, 5), (6, 3)], center_crop=None, out_dtype=torch.float64),
            ]

    frames = noise(2, 3, 40, 50, device=device)
    program = torch.export.export(Preprocess(), (frames,))
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    for actual, expected in zip(torch._inductor.aoti_load_package(path)(frames), Preprocess()(frames), strict=True):
        assert_same_layout(actual, expected)
        assert_close(actual, expected, atol=1e-12, rtol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_as_the_collate_function_of_workers():
    images = photos("cpu", 6)
    loader = torch.utils.data.DataLoader(images, batch_size=3, collate_fn=evaluation_batch, num_workers=2, timeout=60)
    assert_identical(torch.cat(list(loader)), evaluation_batch(images))


def test_the_report_counts_one_call(device, capsys):
    with ops.report() as report:
        evaluation_batch(photos(device))
    assert [row[:4] for row in report.rows] == [("resize_images", f"{device} float32 5x3x28x28", "", 1)]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("out_dtype", [None, torch.float16, torch.float32, torch.float64], ids=str)
def test_a_list_of_more_tiles_than_the_card_holds(cuda, out_dtype, channels_last):
    rng = random.Random(0)
    images = [noise(rng.randint(20, 300), rng.randint(20, 300), 3).movedim(-1, 0) for _ in range(10)]
    images += [image.contiguous() for image in images]
    arguments = {"size": (131, 157), "mode": "bicubic", "out_dtype": out_dtype, "channels_last": channels_last}
    if out_dtype:
        arguments |= {"mean": (0.1, 0.5, 0.9), "std": 0.3}
    actual = ops.resize_images([image.to(cuda) for image in images] * 70, **arguments)
    assert (actual.unflatten(0, (70, 20)) == ops.resize_images(images, **arguments).to(cuda)).all()


def test_the_launches_do_not_grow_with_the_list_and_nothing_waits(cuda, forbid_sync):
    def launches(images):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            with forbid_sync():
                evaluation_batch(images)
            torch.cuda.synchronize()
        return sum("indexops" in event.name for event in profile.events())

    assert 0 < launches(photos(cuda, 2)) == launches(photos(cuda, 15) * 40) <= 3


@pytest.mark.allocator
def test_cuda_graph_capture(cuda):
    images, graph = photos(cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch = evaluation_batch(images)
    for _ in range(2):
        for image in images:
            image.random_()
        expected = evaluation_batch(images)  # would take the pinned description, if the graph had let go of it
        graph.replay()
        assert_identical(batch, expected)


def test_more_than_2_to_the_32_bytes(large_gpu):
    image = noise(3, 40_000, 40_000, device=large_gpu)
    corner = (slice(None), slice(-400, None), slice(-400, None))
    assert torch.equal(
        ops.resize_images([image], (40_000, 40_000), flips=[True])[0, :, -400:, :400], image[corner].flip(-1)
    )
    for small in (image, image.mT):
        expected = ops.resize_images([small[corner].cpu()], (200, 200), mode="box")
        assert torch.equal(ops.resize_images([small], (20_000, 20_000), mode="box")[..., -200:, -200:].cpu(), expected)
