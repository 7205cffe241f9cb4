"""Two gloo processes."""

import os

import torch
import torch.distributed as dist
import torch.multiprocessing
from calls import CALLS, all_ours, all_pytorch, attend, loss_of
from torch.testing import assert_close

import torch_indexops as ops

WORLD = 2


class Net(torch.nn.Module):
    def __init__(self, tail):
        super().__init__()
        torch.manual_seed(1)
        self.convolution, self.tail = torch.nn.Conv2d(4, 4, 1, dtype=torch.float64), tail

    def forward(self, x):
        return loss_of(self.tail(self.convolution(x)))


def check_data_parallel(rank, device):
    ours, theirs = torch.nn.parallel.DistributedDataParallel(Net(all_ours).to(device)), Net(all_pytorch).to(device)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.01) for model in (ours, theirs)]
    for batches in torch.randn(3, WORLD, 2, 4, 6, 8, dtype=torch.float64).to(device):
        ours(batches[rank]).backward()
        (sum(map(theirs, batches)) / WORLD).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(list(ours.parameters()), list(theirs.parameters()))


def check_sharding():
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor.debug import CommDebugMode

    mesh = init_device_mesh("cpu", (WORLD,))
    x = torch.randn(5, 4, 6, 8, requires_grad=True)  # splits unevenly
    columns = distribute_tensor(torch.arange(8) < 3, mesh, [Replicate()])
    functions = {
        call.name: (call.ours, call.pytorch) for call in CALLS if call.differentiable and "value" not in call.name
    }
    functions["masked_fill"] = (
        lambda x: ops.masked_fill(x, columns, 3),
        lambda x: x.masked_fill(torch.arange(8) < 3, 3),
    )
    functions["attention"] = (attend, attend)
    scans = {name: functions.pop(name) for name in ("masked_scatter", "masked_scatter_", "compress_bounded")}
    for ours, plain in (scans["masked_scatter"], scans["compress_bounded"]):  # which gather their tensors first
        y = ours(sharded := distribute_tensor(x.detach(), mesh, [Shard(0)]).requires_grad_())
        assert_close(y.full_tensor(), plain(x))
        assert_close(torch.autograd.grad(y.sum(), sharded)[0].full_tensor(), torch.autograd.grad(plain(x).sum(), x)[0])
    for size in (3, 9):  # two calls that differ only in a list of sizes
        functions[size] = (lambda x, size=size: ops.interpolate(x, size, mode="area"),) * 2
    for name, (ours, plain) in functions.items():
        expected = plain(x)
        in_place = str(name).endswith("_")  # cannot move data to a split that suits it
        for axis in [0] if in_place else [0, 3]:
            sharded = distribute_tensor(x.detach(), mesh, [Shard(axis)]).requires_grad_()
            with CommDebugMode() as communication:
                y = ours(sharded)
                (grad,) = torch.autograd.grad(y, sharded, y)
            assert axis != 0 or (communication.get_total_counts(), y.placements) == (0, (Shard(0),)), name
            assert_close(y.full_tensor(), expected)
            assert_close(grad.full_tensor(), torch.autograd.grad(expected, x, expected, retain_graph=True)[0])
    positive = distribute_tensor(x > 0, mesh, [Shard(0)])
    assert_close(ops.nonzero_static(positive, size=900).full_tensor(), torch.nonzero_static(x > 0, size=900))


def worker(rank, store, device):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=WORLD)
    check_data_parallel(rank, device)
    if device == "cpu":
        check_sharding()
    dist.barrier()
    # A thread of gloo may still be releasing tensors, and aborts if it asks for the GIL while Python shuts down.
    os._exit(0)


def test_data_parallel_training_and_sharding(device, tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store", device), WORLD)
