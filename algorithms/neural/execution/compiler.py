"""Compiling a step for a CPU with PyTorch's Inductor, and keeping the code for later runs."""

import ctypes
import hashlib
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

from ....envs.errors import InputError, unknown
from ....envs.files import StorageError, cache_folder, cached_file
from ..modules import products
from ..modules.layers import OWN_PRODUCTS
from .flat_step import CantRecord, FlatStep, Program, operator_graph

MODE_VARIABLE = "PESSIBENCH_COMPILE"
#: Compiling takes about 20 s, and saves one member 1 to 3 ms a step. Tracing takes milliseconds.
FEWEST_COMPILED_STEPS = 10_000
_MODES = ("auto", "always", "trace", "never")
_OPTIONS = {
    "cpp.threads": 1,
    "compile_threads": 1,
    # Inductor would keep these for ever, in the system's temporary folder: 280 MB.
    "aot_inductor.precompile_headers": False,
    "cpp_cache_precompile_headers": False,
}
_SCRATCH_VARIABLES = ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR")


def compile_mode(steps: int) -> str:
    """What repays itself in a run of this many steps: to compile "always", or to "trace".

    The size of the stack and the state of the cache play no part. Compiled code rounds differently,
    and a run's result must not depend on either.
    """
    if (mode := os.environ.get(MODE_VARIABLE) or "auto") not in _MODES:
        raise InputError(f"{MODE_VARIABLE}: {unknown('value', mode, _MODES)}")
    if mode != "auto":
        return mode
    return "always" if steps >= FEWEST_COMPILED_STEPS else "trace"


def compile_conditions() -> tuple[str, bool]:
    """What decides how steps round, for keys: the mode, and whether a compiler works for it."""
    mode = os.environ.get(MODE_VARIABLE) or "auto"
    try:
        return mode, mode in ("auto", "always") and bool(_toolchain(_compiler()))
    except CantRecord:
        return mode, False


def compiled(step: FlatStep) -> Program:
    """The step as machine code, from the cache if any process has compiled the same arithmetic.

    Raises:
        CantRecord: There is no C++ compiler, or the step does something that can't be traced.
        StorageError: The cache can't be written. Another way to train would round differently.
    """
    toolchain = _toolchain(_compiler())
    try:
        with CantRecord.explaining("compiled"), _scratch_folder():
            step.checked(*step.example)
            flags = [OWN_PRODUCTS] if load_product_kernel() else []
            graph = operator_graph(step, step.example, *flags)
            path = cache_folder("steps") / f"{_digest(graph, step.example, toolchain)}.pt2"
            with _cached_build(path, partial(_compile, graph, step.example)):
                return _load(path)
    except CantRecord as error:
        if isinstance(error.__cause__, StorageError):
            raise error.__cause__ from None
        raise


def load_product_kernel() -> bool:
    """Build and load our own matrix product, if this CPU can run it. Returns whether it can."""
    toolchain = _toolchain(_compiler())
    if sys.platform != "linux" or products.FEATURE not in toolchain:
        return False
    digest = hashlib.sha256(repr((products.KERNEL, toolchain, torch.__version__)).encode())
    path, home = (
        cache_folder("steps") / f"{digest.hexdigest()[:32]}.so",
        Path(torch.__file__).parent,
    )

    def build(draft: Path) -> None:
        flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-std=c++17"
        paths = f"-I{home / 'include'}", f"-L{home / 'lib'}", "-ltorch_cpu"
        command = [_compiler(), *flags, "-x", "c++", "-", *paths, "-o", str(draft)]
        subprocess.run(command, input=products.KERNEL.encode(), capture_output=True, check=True)

    with _cached_build(path, build):
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)  # compiled steps then find its function by name
    return True


def _cached_build(path: Path, build: Callable[[Path], None]) -> AbstractContextManager[Path]:
    """It is built elsewhere and copied in, or a full cache would pass for a compiler's error."""

    def make(draft: Path) -> None:
        with TemporaryDirectory(prefix="pessibench-") as folder:
            build(built := Path(folder, draft.name))
            shutil.copy(built, draft)

    return cached_file(path, make)


@contextmanager
def _scratch_folder() -> Iterator[None]:
    """For all that Inductor writes, and for a program that it unpacks, which stays loaded."""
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
    """The compiler's predefined macros, which hold its version and this CPU's instructions."""
    command = [compiler, "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
    try:
        macros = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise CantRecord(f"there is no working C++ compiler ({compiler})") from error
    return "\n".join(sorted(macros.splitlines()))


def _digest(graph: torch.fx.GraphModule, inputs: list[Tensor], toolchain: str) -> str:
    constants = [
        getattr(graph, node.target).tolist() for node in graph.graph.find_nodes(op="get_attr")
    ]
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    parts = graph.code, constants, shapes, torch.__version__, toolchain, _OPTIONS
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _compile(graph: torch.fx.GraphModule, inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package

    options: dict[str, object] = dict(_OPTIONS)
    operator = torch.ops.pessibench.product.default
    if graph.graph.find_nodes(op="call_function", target=operator):
        options["aot_inductor.custom_ops_to_c_shims"] = {operator: [products.SIGNATURE]}
    with torch.no_grad():
        program = torch.export.export(graph, tuple(inputs), strict=False)
        aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


@cache
def _load(path: Path) -> Program:
    # `aoti_load_package` would first compile test programs for seconds, to learn this CPU's
    # instructions. The file's name already answers for those.
    loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    program: Program = loader.run
    return program
