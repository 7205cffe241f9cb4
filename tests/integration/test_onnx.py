"""An ONNX export holds PyTorch's namesakes of our ops."""

import pytest
import torch
from calls import CALLS, SHAPE, attend
from onnx.reference import ReferenceEvaluator
from torch.testing import assert_close

import torch_indexops as ops

pytestmark = pytest.mark.filterwarnings("ignore")

# PyTorch exports these namesakes wrongly or not at all, by whether it uses torch.export.
UNEXPORTABLE = {False: {"antialias", "triu_", "tril_"}, True: {"antialias"}}


class Everything(torch.nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls
        self.layers = torch.nn.Sequential(
            ops.nn.Upsample(scale_factor=2), ops.nn.PixelShuffle(2), ops.nn.PixelUnshuffle(4)
        )

    def forward(self, x, labels):
        return (
            *(call.ours(x) for call in self.calls),
            self.layers(x),
            ops.nonzero(x > 1),
            *ops.nonzero_bounded(x > 2, 50, dtype=torch.int32),
            ops.interpolate_cross_entropy(x, labels),
            attend(x),
        )


class MixedDtypes(torch.nn.Module):
    def forward(self, x, points):
        return (
            ops.grid_sample(x, points[:, :, :, 0, 0], align_corners=False),
            ops.deformable_attention(x, [(2, 2)], points, points[..., 0]),
        )


def assert_exports(model, make_inputs, dynamo, folder):
    example, inputs = make_inputs(), make_inputs()
    path, names = str(folder / "model.onnx"), [f"input_{index}" for index in range(len(inputs))]
    torch.onnx.export(model.eval(), example, path, input_names=names, dynamo=dynamo, external_data=False)
    results = ReferenceEvaluator(path).run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})
    assert_close([torch.tensor(result) for result in results], list(model(*inputs)))


both_exporters = pytest.mark.parametrize("dynamo", [True, False], ids=["export", "trace"])


@both_exporters
def test_the_exported_model_computes_the_same(dynamo, tmp_path):
    model = Everything([call for call in CALLS if call.name not in UNEXPORTABLE[dynamo]])
    assert_exports(model, lambda: (torch.randn(SHAPE), torch.randint(4, (2, 9, 5))), dynamo, tmp_path)


@both_exporters
def test_half_values_may_be_sampled_at_float_points(dynamo, tmp_path):
    assert_exports(MixedDtypes(), lambda: (torch.randn(SHAPE).half(), torch.rand(2, 3, 6, 1, 2, 2)), dynamo, tmp_path)
