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


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "trace"])
def test_the_exported_model_computes_the_same(dynamo, tmp_path):
    model = Everything([call for call in CALLS if call.name not in UNEXPORTABLE[dynamo]]).eval()
    example, (x, labels) = ((torch.randn(SHAPE), torch.randint(4, (2, 9, 5))) for _ in range(2))
    path = str(tmp_path / "model.onnx")
    torch.onnx.export(model, example, path, input_names=["x", "labels"], dynamo=dynamo, external_data=False)
    results = ReferenceEvaluator(path).run(None, {"x": x.numpy(), "labels": labels.numpy()})
    assert_close([torch.tensor(result) for result in results], list(model(x, labels)))
