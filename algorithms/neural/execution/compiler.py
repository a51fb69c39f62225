"""Compilation of a training step for a CPU with PyTorch's Inductor, cached across processes."""

import hashlib
import inspect
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from ....envs.errors import InputError, unknown_name_message
from ....envs.files import StorageError, cache_folder, cached_file
from ..modules.layers import BLOCKED
from . import products
from .flat_step import FlatStep, Program, RecordingError, detached_copy, operator_graph

MODE_VARIABLE = "PESSIBENCH_COMPILE"
# Compiling takes about 20 s, and saves 1 to 3 ms per step and member.
# Steps with continuous actions cost more, and so save more.
_MIN_COMPILED_STEPS = {"discrete": 10_000, "continuous": 5000}
_MODES = ("auto", "always", "trace", "never")
_OPTIONS = {
    "cpp.threads": 1,
    "compile_threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
    "cpp.vec_isa_ok": True,  # Inductor's test of the flags that the CPU reports takes 7 s
    # Inductor would leave 280 MB of precompiled headers in the system's temporary folder.
    "aot_inductor.precompile_headers": False,
    "cpp_cache_precompile_headers": False,
}
# Small tensors share one allocation. With larger ones it could pass 32 MB, which glibc would
# request from the system again at every step.
_MAX_POOLED_BYTES = 2**20
_SCRATCH_VARIABLES = ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR")


def compile_mode(steps: int, *, discrete: bool) -> str:
    """The execution mode of a run of `steps` steps: "always" (compile), "trace" or "never" (eager).

    "trace" is eager too, except that a GPU replays the step as a CUDA graph. Long runs are
    compiled, unless PESSIBENCH_COMPILE sets the mode. Compiled code rounds differently, so the
    choice must not depend on the stack's size or on the cache.
    """
    if (mode := os.environ.get(MODE_VARIABLE) or "auto") not in _MODES:
        raise InputError(f"{MODE_VARIABLE}: {unknown_name_message('value', mode, _MODES)}")
    if mode != "auto":
        return mode
    fewest = _MIN_COMPILED_STEPS["discrete" if discrete else "continuous"]
    return "always" if steps >= fewest else "trace"


def compile_conditions() -> tuple[str, bool]:
    """The requested mode, and whether it can compile. Both affect rounding, and so a run's key."""
    mode = os.environ.get(MODE_VARIABLE) or "auto"
    try:
        return mode, mode in ("auto", "always") and bool(_toolchain(_compiler()))
    except RecordingError:
        return mode, False


def compiled(step: FlatStep) -> Program:
    """Compile `step.in_place` to machine code, or load it if the cache has that computation.

    Raises:
        RecordingError: If there is no C++ compiler, or the step can't be compiled correctly.
        StorageError: If the cache can't be written. Falling back would change the rounding.
    """
    toolchain = _toolchain(_compiler())
    try:
        with RecordingError.explaining("compiled"), _scratch_folder():
            step.checked(*step.example)
            graph = operator_graph(step.in_place, [*map(detached_copy, step.example)], BLOCKED)
            path = cache_folder("steps") / f"{_digest(graph, step.example, toolchain)}.pt2"
            with _cached_build(path, partial(_compile, graph, step.example)):
                return step.verified(_load(path))
    except RecordingError as error:
        if isinstance(error.__cause__, StorageError):
            raise error.__cause__ from None
        raise


def _cached_build(path: Path, build: Callable[[Path], None]) -> AbstractContextManager[Path]:
    """The cached file at `path`, which is built first if it is missing or damaged.

    It is built in a temporary folder, so that a full cache is not mistaken for a compiler error.
    """

    def make(draft: Path) -> None:
        with TemporaryDirectory(prefix="pessibench-") as folder:
            build(built := Path(folder, draft.name))
            shutil.copy(built, draft)

    return cached_file(path, make)


@contextmanager
def _scratch_folder() -> Iterator[None]:
    """Send Inductor's files to a temporary folder. A loaded program outlives that folder."""
    before = {name: os.environ.get(name) for name in _SCRATCH_VARIABLES}
    with TemporaryDirectory(prefix="pessibench-") as folder:
        os.environ.update(dict.fromkeys(before, folder))
        try:
            yield
        finally:
            for name, value in before.items():
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})


def _compiler() -> str:
    return os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")


@cache
def _toolchain(compiler: str) -> str:
    """The compiler's predefined macros, which identify its version and this CPU's features."""
    command = [compiler, "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
    try:
        macros = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise RecordingError(f"there is no working C++ compiler ({compiler})") from error
    return "\n".join(sorted(macros.splitlines()))


def _digest(graph: torch.fx.GraphModule, inputs: list[Tensor], toolchain: str) -> str:
    """The cache key of a compiled step: a hash of everything that determines its machine code."""
    constants = [
        getattr(graph, node.target).tolist() for node in graph.graph.find_nodes(op="get_attr")
    ]
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    rules = _OPTIONS, _MAX_POOLED_BYTES, inspect.getsource(products)
    parts = graph.code, constants, shapes, torch.__version__, toolchain, rules
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _compile(graph: torch.fx.GraphModule, inputs: list[Tensor], path: Path) -> None:
    """Compile the graph ahead of time, into a package at `path`."""
    from torch._inductor import aoti_compile_and_package

    values = [node.meta.get("val") for node in graph.graph.nodes]
    largest = max(value.nbytes for value in values if isinstance(value, Tensor))
    options = _OPTIONS | {"memory_planning": largest <= _MAX_POOLED_BYTES}
    with torch.no_grad():
        program = torch.export.export(graph, tuple(inputs), strict=False)
        program = program.run_decompositions({torch.ops.aten.bmm.default: products.product_by_sums})
        aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


@cache
def _load(path: Path) -> Program:
    """Load a compiled package, once per process."""
    # Once glibc has freed a block this large, it keeps a step's freed tensors for the next step.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    # `aoti_load_package` would spend seconds probing the CPU's features, which the key covers.
    loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    program: Program = loader.run
    return program
