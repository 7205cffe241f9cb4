"""Every private Python API of PyTorch that the package uses. The C++ ones are in csrc/torch_private.

Imports are local, so that a name which a new release drops fails only the feature that needs it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ._import_hook import after_import

DTENSOR_MODULE = "torch.distributed.tensor"
INDUCTOR_MODULE = "torch._inductor.compile_fx"


def warn_unavailable(feature: str, reason: str) -> None:
    message = f"torch_indexops: {feature} is off, because PyTorch {torch.__version__} has changed an API: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextlib.contextmanager
def optional(feature: str) -> Iterator[None]:
    """Turns a failure to set the feature up into a warning."""
    try:
        yield
    except Exception as error:
        warn_unavailable(feature, repr(error))


def when_imported(module: str, feature: str, set_up: Callable[[], None]) -> None:
    """A failure of ``set_up`` costs the feature, and never breaks the import."""
    after_import(module, optional(feature)(set_up))


def compiled_architectures() -> str:
    """Such as "sm_80 sm_90 compute_90". The public torch.cuda.get_arch_list would start the driver."""
    return torch._C._cuda_getArchFlags() or ""


def schema_of(op: Any) -> Any:
    return op._schema


def is_fake(tensor: Tensor) -> bool:
    from torch._subclasses import FakeTensor

    return isinstance(tensor, FakeTensor)


def is_wrapper_subclass(tensor: Tensor) -> bool:
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    return bool(is_traceable_wrapper_subclass(tensor))


def is_transformed() -> bool:
    """Whether a torch.func transform or forward-mode autograd is active."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def has_saved_tensor_hooks() -> bool:
    """Also while a compiler suspends them for its trace."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def memory_format_of(tensor: Tensor) -> torch.memory_format:
    from torch._prims_common import suggest_memory_format

    return suggest_memory_format(tensor)


def aten_resizes() -> Iterator[tuple[Callable[..., Tensor], str, bool]]:
    """Every function beneath F.interpolate, with its mode and whether it antialiases."""
    modes = {"upsample_linear1d": "linear", "upsample_bilinear2d": "bilinear", "upsample_trilinear3d": "trilinear"}
    modes["upsample_bicubic2d"] = "bicubic"
    for rank in (1, 2, 3):
        modes |= {f"upsample_nearest{rank}d": "nearest", f"_upsample_nearest_exact{rank}d": "nearest-exact"}
    modes |= {f"_upsample_{mode}2d_aa": mode for mode in ("bilinear", "bicubic", "lanczos")}
    for name, mode in modes.items():
        if packet := getattr(torch.ops.aten, name, None):  # only later releases have lanczos
            for function in (getattr(torch._C._nn, name), packet, packet.vec, packet.default):
                yield function, mode, name.endswith("_aa")


def aten_cross_entropies() -> list[Callable[..., Tensor]]:
    """The functions beneath F.cross_entropy."""
    packet = torch.ops.aten.cross_entropy_loss
    return [torch._C._nn.cross_entropy_loss, packet, packet.default]


def aten_casts() -> list[Callable[..., Tensor]]:
    return [torch.ops.aten.to.dtype, torch.ops.aten._to_copy.default, torch.ops.aten.type_as.default]


def aten_metadata_readers() -> list[Callable[..., Any]]:
    return [torch.ops.aten.sym_size.int, torch.ops.aten._assert_tensor_metadata.default]


@contextlib.contextmanager
def wrapping_deterministic_resize(is_cubic: bool, wrapper: Callable[..., Tensor]) -> Iterator[None]:
    """In deterministic mode F.interpolate may call a Python decomposition instead of an op.

    It then calls ``wrapper(decomposition, input, size, align_corners, scales)``.
    """
    from torch._decomp import decompositions

    name = "upsample_bicubic2d_vec" if is_cubic else "_upsample_linear_vec"
    decomposition = getattr(decompositions, name)
    setattr(decompositions, name, functools.partial(wrapper, decomposition))
    try:
        yield
    finally:
        setattr(decompositions, name, decomposition)


def forget_compiled_code() -> None:
    if "torch._dynamo" in sys.modules:  # importing it takes seconds
        torch.compiler.reset()


def add_inductor_pass(
    rewrite: Callable[[torch.fx.Graph], None], inserted: Iterable[Callable[..., Any]], version: Callable[[], str | None]
) -> None:
    """Makes Inductor rewrite each graph before autograd, after the program's own passes.

    The rewrite may insert calls of the ``inserted`` functions. ``version()`` stands for all that in Inductor's cache
    keys, and while it is None nothing is rewritten.
    """
    from torch._inductor import config
    from torch._inductor.custom_graph_pass import CustomGraphPass
    from torch._inductor.virtualized import V

    class Pass(CustomGraphPass):
        def __init__(self, earlier: Any) -> None:
            self.earlier = [] if earlier is None else list(earlier) if isinstance(earlier, Sequence) else [earlier]

        def __call__(self, graph: torch.fx.Graph) -> None:
            for step in [*self.earlier, rewrite]:
                step(graph)

        def uuid(self) -> Any:
            earlier = [getattr(step, "uuid", lambda: None)() for step in self.earlier]
            return None if None in earlier else repr((version(), earlier))

        def __reduce__(self) -> tuple[Any, ...]:
            """PyTorch 2.11 pickles the pass itself for its cache keys, and never loads it."""
            return tuple, ([version(), *self.earlier],)

        def __deepcopy__(self, memo: Any) -> Pass:
            return self

    def settings() -> dict[str, Any]:
        # An ahead-of-time package has to run without this one.
        if version() is None or V.aot_compilation is True:
            return {}
        ours = {f"{function.__module__}.{function.__name__}": version() for function in inserted}
        return {
            "pre_grad_custom_pass": Pass(config.pre_grad_custom_pass),
            "unsafe_marked_cacheable_functions": config.unsafe_marked_cacheable_functions | ours,
        }

    # Later releases keep these settings per thread, so they are made around each compilation.
    inductor: Any = sys.modules[INDUCTOR_MODULE]
    compile_graph = inductor._compile_fx_main

    @functools.wraps(compile_graph)
    def compile_with_pass(*args: Any, **kwargs: Any) -> Any:
        with config.patch(settings()):
            return compile_graph(*args, **kwargs)

    settings()  # fails now rather than in a compilation
    inductor._compile_fx_main = compile_with_pass


def register_sharding(op: Any, choices: Callable[..., Iterable[list[Any]]]) -> None:
    """``choices(*tensors)`` lists placements on one mesh axis: one per result, then one per tensor argument.

    The public register_sharding would cache a result's shape without regard to lists of sizes.
    """
    from torch.distributed.tensor import DTensor, Replicate
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

    results = len(schema_of(op).returns)

    def strategy(call: Any) -> Any:
        tensors = list(call.args_strategy)
        placements: Any = [[Replicate()] * (results + len(tensors)), *choices(*tensors)]
        return expand_to_full_mesh_op_strategy(
            call.get_mesh_from_args(), call, placements, input_index=results, inplace_op=call.is_inplace_op()
        )

    keywords = [argument.name for argument in schema_of(op).arguments if argument.kwarg_only]
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(op, strategy, RuntimeSchemaInfo(1, keywords))


def decompose_ahead_of_time(ours: dict[Any, Callable[..., Any]]) -> None:
    """Has AOTInductor, but not torch.compile, trace each op's decomposition unless that returns NotImplemented."""
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.virtualized import V

    inductor: Any = sys.modules[INDUCTOR_MODULE]
    compile_graph = inductor.compile_fx

    @functools.wraps(compile_graph)
    def compile_with_ours(*args: Any, **kwargs: Any) -> Any:
        if V.aot_compilation is True:
            kwargs["decompositions"] = (kwargs.get("decompositions") or select_decomp_table()) | ours
        return compile_graph(*args, **kwargs)

    inductor.compile_fx = compile_with_ours
