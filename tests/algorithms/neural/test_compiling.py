"""A compiled step matches an eager one up to rounding, and is reproducible bit for bit."""

import shutil
import tempfile
from contextlib import nullcontext
from contextvars import copy_context
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cases import losses_and_outputs, one_task_for_each_learner
from pessibench.algorithms import make_agent
from pessibench.algorithms.neural.execution import compiler
from pessibench.algorithms.neural.execution.flat_step import FlatStep, RecordingError
from pessibench.algorithms.neural.execution.products import product_by_sums
from pessibench.algorithms.neural.modules.layers import BLOCKED, perceptron
from pessibench.algorithms.neural.training import checkpoint
from pessibench.algorithms.settings import EagerTrainingWarning
from pessibench.envs import InputError, make_task
from pessibench.envs.files import cached_file
from pessibench.envs.storable import to_safetensors

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
AGENT = make_agent("iql", steps=100, hidden=(16, 16), batch_size=32)


@cache
def dataset(seed):
    return make_task("pendulum").dataset(size=300 + 50 * seed, seed=seed)


@pytest.mark.slow
@needs_compiler
@pytest.mark.filterwarnings("error::pessibench.algorithms.settings.EagerTrainingWarning")
def test_compiled_training_is_the_same_alone_stacked_resumed_and_from_the_cache(
    monkeypatch, tmp_path
):
    states = dataset(1).observations
    eager = AGENT.fit(dataset(1), seed=1)
    monkeypatch.setenv("PESSIBENCH_COMPILE", "always")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    alone = AGENT.fit(dataset(1), seed=1)
    assert [path for path in temporary.rglob("*") if path.is_file()] == []
    assert alone.act(states) == pytest.approx(eager.act(states), abs=1e-3)
    assert to_safetensors(alone) != to_safetensors(eager)

    def interrupt(progress):
        if progress.step == 70:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    options = {"seeds": range(3), "checkpoints": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        AGENT.fit_many([*map(dataset, range(3))], callback=interrupt, **options)
    assert to_safetensors(
        AGENT.fit_many([*map(dataset, range(3))], **options)[1]
    ) == to_safetensors(alone)

    compiler._load.cache_clear()
    monkeypatch.setattr(compiler, "_compile", lambda *_: pytest.fail("compiled a second time"))
    other_agent = AGENT.model_copy(update={"beta": 9.0, "learning_rate": 0.01})
    assert to_safetensors(other_agent.fit(dataset(1), seed=1)) != to_safetensors(alone)
    assert to_safetensors(AGENT.fit(dataset(1), seed=1)) == to_safetensors(alone)


@pytest.fixture
def fast_compiler(monkeypatch, tmp_path_factory):
    """Speed up compilation, by precompiling PyTorch's headers."""
    quick = {"aot_inductor.precompile_headers": True}
    monkeypatch.setattr(compiler, "_OPTIONS", compiler._OPTIONS | quick)
    monkeypatch.setattr(compiler, "_scratch_folder", nullcontext)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))


@pytest.mark.slow
@needs_compiler
@pytest.mark.usefixtures("fast_compiler")
@pytest.mark.filterwarnings("error::pessibench.algorithms.settings.EagerTrainingWarning")
@pytest.mark.parametrize(("name", "task"), one_task_for_each_learner())
def test_every_agents_compiled_steps_match_its_eager_steps(name, task, monkeypatch):
    eager, compiled = losses_and_outputs(name, task, monkeypatch)
    assert compiled == pytest.approx(eager, rel=1e-3, abs=1e-3)


def test_with_no_compiler_it_trains_eagerly_and_says_so(monkeypatch):
    eager = AGENT.fit(dataset(0))
    monkeypatch.setenv("PESSIBENCH_COMPILE", "always")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(EagerTrainingWarning, match=r"no working C\+\+ compiler") as warned:
        assert to_safetensors(AGENT.fit(dataset(0))) == to_safetensors(eager)
    assert len(warned) == 1


@needs_compiler
def test_a_step_that_goes_through_numpy_is_not_compiled_with_its_first_batch_as_a_constant():
    def step(state, batch, _):
        return state + torch.from_numpy(np.asarray(batch).cumsum()), {}

    with pytest.raises(RecordingError, match="reads a tensor's values"):
        compiler.compiled(FlatStep(SimpleNamespace(step=step), torch.zeros(2), torch.ones(2), ()))


@needs_compiler
def test_a_wrongly_compiled_step_is_not_used(monkeypatch):
    eager = AGENT.fit(dataset(0))
    monkeypatch.setenv("PESSIBENCH_COMPILE", "always")
    monkeypatch.setattr(compiler, "_cached_build", lambda *_: nullcontext())
    monkeypatch.setattr(compiler, "_load", lambda _: lambda _: [torch.full((1,), 99.0)] * 2)
    with pytest.warns(EagerTrainingWarning, match="not close"):
        assert to_safetensors(AGENT.fit(dataset(0))) == to_safetensors(eager)


def test_only_long_runs_are_compiled(monkeypatch):
    modes = [compiler.compile_mode(steps, discrete=True) for steps in (1, 9_999, 10_000)]
    assert modes == [compiler.compile_mode(steps, discrete=False) for steps in (1, 4999, 5000)]
    assert modes == ["trace", "trace", "always"]
    monkeypatch.setenv("PESSIBENCH_COMPILE", "never")
    assert compiler.compile_mode(10**6, discrete=True) == "never"
    monkeypatch.setenv("PESSIBENCH_COMPILE", "yes")
    with pytest.raises(InputError, match=r"PESSIBENCH_COMPILE.*'yes'"):
        compiler.compile_mode(1, discrete=True)


def test_a_cached_file_is_made_again_only_if_it_is_damaged(tmp_path):
    builds = []

    def make(draft):
        builds.append(draft.write_bytes(b"whole"))

    for damage in (None, None, b"whale", b"", None):
        if damage is not None:
            (tmp_path / "file").write_bytes(damage)
        with cached_file(tmp_path / "file", make) as path:
            assert path.read_bytes() == b"whole"
    assert len(builds) == 3


@pytest.mark.parametrize("depth", [5, 40])
@pytest.mark.parametrize("rows", [1, 3, 8, 23, 64])
def test_a_product_by_sums_matches_numpy_in_any_layout(rows, depth):
    rng = np.random.default_rng(rows)
    left, right = rng.normal(size=(2, rows, depth)), rng.normal(size=(2, 7, depth)).swapaxes(1, 2)
    product = product_by_sums(torch.from_numpy(left).float(), torch.from_numpy(right).float())
    assert product.numpy() == pytest.approx(left @ right, abs=1e-5)


@pytest.mark.slow
@needs_compiler
@pytest.mark.usefixtures("fast_compiler")
@pytest.mark.filterwarnings("error::pessibench.algorithms.settings.EagerTrainingWarning")
def test_bfloat16_rounds_only_wide_products_and_only_a_little(monkeypatch):
    def actions(width, precision):
        agent = make_agent("bc", steps=20, hidden=(width, width), precision=precision)
        return agent.fit(dataset(0)).act(dataset(0).observations)

    assert np.array_equal(actions(64, "bfloat16"), actions(64, "float32"))
    exact = actions(128, "float32")
    for mode in ("never", "always"):
        monkeypatch.setenv("PESSIBENCH_COMPILE", mode)
        assert 1e-5 < np.abs(actions(128, "bfloat16") - exact).mean() < 0.02 * exact.std()


@pytest.mark.parametrize(
    ("width", "native", "asked", "used"),
    [
        (128, True, None, "bfloat16"),
        (128, True, "float32", "float32"),
        (128, False, None, "float32"),
        (64, True, None, "float32"),
    ],
)
def test_bfloat16_is_the_default_only_where_it_is_faster(width, native, asked, used, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    agent = make_agent("bc", hidden=(width, width), precision=asked)
    assert agent.resolved_hyperparameters(dataset(0))["precision"] == used


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_wide_network_trains_the_same_alone_and_in_an_eager_stack(precision):
    agent = make_agent("iql", steps=10, hidden=(128, 128), precision=precision)
    stacked = agent.fit_many([*map(dataset, range(3))], seeds=range(3))[1]
    assert to_safetensors(stacked) == to_safetensors(agent.fit(dataset(1), seed=1))


@pytest.mark.parametrize("size", [768, 800])
def test_a_batch_in_blocks_has_the_outputs_and_gradients_of_the_whole(size):
    rng = np.random.default_rng(size)
    weights = torch.tensor(rng.normal(size=(3, 32)), requires_grad=True)
    inputs = torch.tensor(rng.normal(size=(3, size, 3)), requires_grad=True)

    def outputs_and_gradients(blocked):
        BLOCKED.set(blocked)
        outputs = perceptron(weights, inputs, (3, 5, 2), layer_norm=True)
        return outputs, *torch.autograd.grad(outputs.square().sum(), (weights, inputs))

    torch.testing.assert_close(
        *(copy_context().run(outputs_and_gradients, x) for x in (True, False))
    )
