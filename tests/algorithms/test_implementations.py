"""A registered name chooses an implementation, which has only its own hyperparameters."""

import pydoc
from typing import Annotated

import numpy as np
import pytest

from pessibench.algorithms import Agent, Default, Symbol, UsedIf, make_agent, register
from pessibench.algorithms.agent import fit_all
from pessibench.algorithms.reference import FROM_DATA, implementations_of
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import InputError, make_task
from pessibench.envs.policy import members_of
from pessibench.suite import run

pytestmark = pytest.mark.usefixtures("brief_delegates")
TASKS = {"finite": "gridworld", "vectors": "cartpole", "control": "pendulum"}
DATA = {kind: make_task(name).dataset(size=150) for kind, name in TASKS.items()}


@pytest.mark.parametrize(
    ("name", "hyperparameters", "kind", "expected"),
    [
        ("cql", {}, "finite", "TabularCQL"),
        ("cql", {"hidden": ()}, "finite", "TabularCQL"),
        ("cql", {"steps": 2}, "finite", "DiscreteCQL"),
        ("cql", {"steps": 2}, "vectors", "DiscreteCQL"),
        ("cql", {"steps": 2}, "control", "ContinuousCQL"),
        ("mopo", {"steps": 2}, "finite", "TabularMOPO"),
        ("mopo", {"steps": 2}, "vectors", "NeuralMOPO"),
        ("a-crab", {"steps": 2}, "finite", "TabularACrab"),
        ("pevi", {}, "finite", "PEVI"),
        ("bcp", {}, "finite", "BCP (convex program)"),
        ("bcp", {"steps": 2}, "finite", "BCP (mirror descent)"),
        ("auto", {}, "vectors", "Auto (DiscreteCQL)"),
    ],
)
def test_a_fit_names_the_implementation_that_ran(name, hyperparameters, kind, expected):
    (fit,) = fit_all([(make_agent(name, **hyperparameters), DATA[kind], 0)], gamma=0.9)
    assert fit.implementation == expected


def test_one_call_can_mix_kinds_of_task():
    agent, datasets = make_agent("cql", steps=3), [*DATA.values(), DATA["vectors"]]
    policies = agent.fit_many(datasets, gamma=0.9, seeds=range(4))
    alone = [agent.fit(data, gamma=0.9, seed=seed) for seed, data in enumerate(datasets)]
    assert [p.value_estimate for p in policies] == [p.value_estimate for p in alone]


def test_runs_and_the_leaderboard_say_which_implementation_ran(tmp_path):
    agents = ["cql", {"name": "cql", "label": "trained", "steps": 2}]
    tasks = {"name": "gridworld", "size": 100}
    runs = run({"seeds": 1, "agents": agents, "tasks": tasks}, out=tmp_path)
    expected = {"cql": "TabularCQL", "trained": "DiscreteCQL"}
    assert runs.set_index("agent")["implementation"].to_dict() == expected
    assert "TabularCQL" in (tmp_path / "leaderboard.csv").read_text()


def test_a_hyperparameter_that_the_implementation_lacks_gives_a_warning():
    with pytest.warns(UserWarning, match="samples=3 has no effect, because TabularCQL, which"):
        make_agent("cql", samples=3).fit(DATA["finite"])
    with pytest.raises(ValueError, match="samples"):
        type(make_agent("cql").implementation_for("finite"))(samples=3)


def test_a_subclasss_default_reaches_the_implementation():
    class Cautious(AGENTS["cql"]):
        alpha_scale: float = 9.0

    assert Cautious().resolved_hyperparameters(DATA["finite"])["alpha_scale"] == 9


@pytest.mark.parametrize("hook", ["learner", "settings_for", "discrete_steps"])
def test_an_override_that_no_implementation_would_see_is_refused(hook):
    with pytest.raises(InputError, match=f"overrides {hook}.*TabularCQL, DiscreteCQL"):
        type("Mine", (AGENTS["cql"],), {"__module__": __name__, hook: lambda *_: None})


def outputs(agent, data):
    policy = members_of(agent.fit(data, gamma=0.9, seed=1))[-1]
    actions = (policy.probs if data.actions.ndim == 1 else policy.act)(data.observations)
    return np.append(actions, policy.value_estimate or 0)


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize("name", sorted(AGENTS))
def test_the_resolved_hyperparameters_are_the_ones_that_ran(name):
    """Given explicitly, they train the same policy. This also fits every implementation."""
    for kind, data in DATA.items():
        implementation = make_agent(name).implementation_for(kind)
        brief = {"steps": 3, "fourier_features": 8} if kind != "finite" else {}
        brief |= {"steps": 3} if implementation.uses_device or name == "cppo" else {}
        brief = {key: x for key, x in brief.items() if key in type(implementation).model_fields}
        agent = make_agent(name, **brief)
        if not agent.refusal(data):
            resolved = agent.resolved_hyperparameters(data, gamma=0.9, seed=1)
            explicit = make_agent(name, **resolved)
            assert outputs(explicit, data) == pytest.approx(outputs(agent, data)), kind


def test_the_reference_has_each_kinds_default():
    tabular, discrete, continuous = implementations_of(AGENTS["cql"])
    assert [each.kinds for each in (tabular, discrete, continuous)] == [[k] for k in TASKS]
    assert discrete.optional_kinds == ["finite"]
    rows = {row.name: row for row in discrete.hyperparameters}
    assert rows["alpha"].symbol == "α"
    assert rows["alpha"].defaults == {"finite": FROM_DATA, "vectors": FROM_DATA}
    assert rows["alpha_scale"].defaults == {"finite": "1", "vectors": "0.3"}
    assert rows["hidden"].defaults == {"finite": "()", "vectors": "(64, 64)"}
    assert rows["layer_norm"].defaults["finite"] == "(False)"


class Documented(Agent):
    """An agent of a user's."""

    weight: Annotated[float | None, Symbol("w"), Default(finite=2.0, vectors=0.5)] = None
    """The weight of the penalty."""
    width: Annotated[int, UsedIf(lambda _, kind: kind != "finite", "it has no network")] = 8
    """The width of the network."""

    def train(self, run):
        return make_agent("fqi").train(run)


def test_a_users_annotations_give_help_defaults_and_warnings():
    register("documented")(Documented)
    assert "weight: The weight of the penalty." in pydoc.render_doc(Documented)
    agent = make_agent("documented", width=4)
    assert agent.resolved_hyperparameters(DATA["finite"]) == {"weight": 2.0}
    assert agent.resolved_hyperparameters(DATA["vectors"]) == {"weight": 0.5, "width": 4}
    with pytest.warns(UserWarning, match="width=4 has no effect, because it has no network"):
        agent.fit(DATA["finite"])
