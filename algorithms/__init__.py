"""The registry of agents, and what a new one is built from."""

from ..envs.policy import DiscretePolicy, Mixture, Policy
from .agent import Agent, Pessimism, Progress, Run
from .linear import bcp, bcp_constrained, fqi, mbs, pacle, pevi  # noqa: F401 (importing registers)
from .neural import atac, bc, bcq, cql, iql, mopo, morel, rebrac, td3bc  # noqa: F401
from .neural import bcp as neural_bcp  # noqa: F401
from .neural.ensembles import msg, pbrl, sac  # noqa: F401
from .registry import make_agent, register
from .stored_policy import load_policy
from .tabular import bcp_finite, cppo, spibb  # noqa: F401

__all__ = [
    "Agent",
    "DiscretePolicy",
    "Mixture",
    "Pessimism",
    "Policy",
    "Progress",
    "Run",
    "load_policy",
    "make_agent",
    "register",
]
