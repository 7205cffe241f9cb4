import contextlib
import ctypes
import os
from pathlib import Path

import pytest
import torch

# Workers that each start a thread per core spend their time waiting for one another.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

# Every new CPU tensor starts as junk (NaN in float32), so that an unwritten element shows. For CUDA, see helpers.py.
c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
ctypes.c_bool.in_dll(c10, "FLAGS_caffe2_cpu_allocator_do_junk_fill").value = True

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


MARKS_OF_FIXTURES = {"fresh_compiler": "compile", "large_gpu": "large", "whole_gpu": "large"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKS_OF_FIXTURES.keys() & set(item.fixturenames):
            item.add_marker(MARKS_OF_FIXTURES[fixture])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture
def large_gpu(cuda):
    """A GPU with room for tensors of more than 2^32 elements."""
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GiB of free GPU memory")
    yield cuda
    torch.cuda.empty_cache()


@pytest.fixture
def whole_gpu(cuda):
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("would take the other workers' GPU memory")
    return cuda


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.fixture
def forbid_sync():
    @contextlib.contextmanager
    def context():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return context
