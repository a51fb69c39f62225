"""A hyperparameter either does something, or says that it doesn't."""

import warnings

import numpy as np
import pytest

from pessibench.algorithms import Run, make_agent
from pessibench.algorithms.agent import unused_hyperparameters
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import Dataset, InputError, make_task
from pessibench.envs.policy import members_of
from pessibench.suite import run

TASKS = {"finite": "gridworld", "vectors": "cartpole", "control": "pendulum"}
DATA = {kind: make_task(name).dataset(size=150) for kind, name in TASKS.items()}
#: For each hyperparameter, a value that is no agent's default.
CHANGED = {
    **dict.fromkeys(("ridge", "bandwidth", "lam", "lam_scale", "beta", "beta_scale"), 7.0),
    **dict.fromkeys(("alpha", "alpha_scale", "slack", "slack_scale", "penalty_scale"), 7.0),
    **dict.fromkeys(("eps", "eps_scale", "min_count", "reward_scale", "target_gap"), 7.0),
    **dict.fromkeys(("fourier_features", "steps", "batch_size", "samples", "acting_samples"), 3),
    **{"budget": 0.1, "xi": 30.0, "radius_scale": 1.0, "max_weight": 0.01},
    **{"critics": 3, "diversity": 7.0, "actor_penalty": 7.0, "critic_penalty": 7.0},
    **{"penalty": 7.0, "precision": "bfloat16", "cloning": "squared", "cosine_actor": True},
    **{"temperature": 7.0, "temperature_rate": 0.5, "penalty_temperature": 7.0},
    **dict.fromkeys(("resamples", "model_steps", "horizon"), 1),
    **dict.fromkeys(("target_rate", "expectile", "perturbation", "warm_start", "real_share"), 0.6),
    **dict.fromkeys(("hidden", "vae_hidden", "model_hidden"), (5,)),
    **{"target_entropy": 7.0, "policy_delay": 3, "policy_noise": 0.7, "noise_clip": 0.01},
    **{"standardize": False, "residual_weight": 0.9},
    **{"rnd_hidden": (5,), "rnd_outputs": 3, "rnd_rate": 0.1},
    **{"sample_std": 0.7, "self_normalize": True, "penalty_clip": 7.0},
    **{"learning_rate": 0.1, "actor_rate": 0.1, "max_norm": 0.01, "threshold": 0.9},
    **{"anneal": False, "mixture": True, "step_rule": "theory", "bonus": "variance"},
    **{
        "error": "surrogate",
        "pessimistic_at": "logged",
        "raised_reward": True,
        "baseline": "known",
        "bounded": False,
        "uncertainty": "disagreement",
    },
}
#: Hyperparameters that switch others off.
SWITCHES = ("lam", "beta", "eps", "alpha", "slack", "error", "actor_penalty")


def outputs_of(agent, data):
    policy = agent.fit(data, gamma=0.9)
    members, rng = members_of(policy), np.random.default_rng(0)
    outputs = [m.probs if data.actions.ndim == 1 else m.act for m in members]
    parts = [output(data.observations) for output in outputs] + [
        [policy.value_estimate or 0, policy.sampled]
    ]
    return np.concatenate([*parts, members[-1].act(data.observations, rng)], axis=None).tobytes()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", sorted(AGENTS))
@pytest.mark.usefixtures("brief_delegates")
def test_a_hyperparameter_changes_the_policy_unless_it_is_declared_unused(name, kind):
    method, data = AGENTS[name], DATA[kind]
    if method().refusal(data):
        pytest.skip("it doesn't take these spaces")
    fields = set(method.model_fields) - {"functions", "policies"}
    changed = CHANGED | {"prior": "floor" if name in ("fqi", "mbs") else "mean"}
    if "scored" in fields:
        default = method(**{"steps": 6} if "steps" in fields else {}).resolved_hyperparameters(data)
        changed["scored"] = "greedy" if default.get("scored") == "sampled" else "sampled"
    changed["layer_norm"] = name not in ("rebrac", "sac-rnd")
    if kind == "control":
        changed |= {"error": "minimax", "pessimistic_at": "start", "uncertainty": "aleatoric"}
    small = {"steps": 6, "batch_size": 32, "fourier_features": 16, "beta_scale": 1.0}
    brief = {
        hyperparameter: value for hyperparameter, value in small.items() if hyperparameter in fields
    }
    switched = [{s: changed[s]} for s in SWITCHES if s in fields]
    for base in [{}, *switched, *([{"hidden": ()}] if "hidden" in fields else [])]:
        agent = method(**brief | base)
        unused, plain = (
            set(unused_hyperparameters(agent, kind)) - set(getattr(agent, "selecting_last", ())),
            outputs_of(agent, data),
        )
        no_effect = {
            hyperparameter
            for hyperparameter in (fields if not base else fields & unused) - set(base)
            if outputs_of(method(**brief | base | {hyperparameter: changed[hyperparameter]}), data)
            == plain
        }
        assert no_effect >= unused & fields - set(base)
        # Rates fall only every 50 steps, and the rest may not bind on so small a problem.
        may_not_bind = {
            "anneal",
            "cosine_actor",
            "threshold",
            "resamples",
            "eps",
            "eps_scale",
            "precision",
        }
        assert no_effect - unused <= may_not_bind, base


@pytest.mark.parametrize(
    ("name", "hyperparameters"),
    [("iql", {"ridge": 5}), ("pevi", {"beta": 1, "beta_scale": 2}), ("bc", {"target_rate": 0.5})],
)
def test_a_hyperparameter_that_can_never_act_gives_a_warning(name, hyperparameters):
    with pytest.warns(UserWarning, match=f"{[*hyperparameters][-1]}=.* has no effect, because"):
        make_agent(name, **hyperparameters)


def test_one_that_cannot_act_on_this_data_gives_it_at_the_fit():
    with warnings.catch_warnings(action="error"):
        agent = make_agent("bcq", steps=1, perturbation=0.5)
        agent.fit(DATA["control"])
    with pytest.warns(UserWarning, match="perturbation=0.5 has no effect"):
        agent.fit(DATA["finite"])


def test_an_experiment_warns_once(tmp_path, capsys):
    agent = {"name": "pevi", "bandwidth": 2.0, "grid": True}
    run({"seeds": 1, "agents": agent, "tasks": "gridworld"}, out=tmp_path)
    assert capsys.readouterr().err.count("bandwidth=2.0 has no effect") == 1


@pytest.mark.parametrize(
    ("name", "hyperparameter"),
    [
        *[("pevi", "beta"), ("bcp", "lam"), ("bcp-neural", "lam"), ("cql", "alpha")],
        *[("bcp-constrained", "eps"), ("pacle", "eps"), ("bcp-finite", "eps"), ("cppo", "slack")],
    ],
)
def test_a_grid_that_would_change_nothing_is_refused(name, hyperparameter, tmp_path):
    agent = {"name": name, hyperparameter: 1.0, "grid": True}
    with pytest.raises(InputError, match=f"same policy at every point.* {hyperparameter} is given"):
        run({"seeds": 1, "agents": agent, "tasks": {"name": "gridworld", "size": 50}}, out=tmp_path)


@pytest.mark.parametrize(("name", "kind"), [("cql", "vectors"), ("iql", "control")])
def test_each_run_of_a_stack_has_its_own_discount(name, kind):
    agent = make_agent(name, steps=20)
    runs = [Run(data=DATA[kind], gamma=gamma, seed=0) for gamma in (0.5, 0.99)]
    together = [policy.value_estimate for policy in agent.train_many(runs)]
    assert together == [agent.train(run).value_estimate for run in runs]


@pytest.mark.parametrize(
    ("transitions", "steps", "rate"),
    [(50, 10_000, 0.02), (21_000, 20_000, 0.01), (300_000, 100_000, 0.005)],
)
def test_with_continuous_actions_a_larger_dataset_gets_more_steps_and_a_slower_target(
    transitions, steps, rate
):
    zeros = np.zeros((transitions, 1))
    data = Dataset.from_arrays(
        observations=zeros, actions=zeros + 0.5, rewards=zeros[:, 0], terminals=np.ones(transitions)
    )
    hyperparameters = make_agent("td3bc").settings_for(Run(data=data, gamma=0.9, seed=0))
    assert (hyperparameters["steps"], hyperparameters["target_rate"]) == (steps, rate)
