import numpy as np
from scipy import sparse

from pessibench.algorithms.solvers import markov_chain


def test_a_drifting_chain_gives_numpys_solutions_and_seldom_factorises(monkeypatch):
    factorised, factorise = [], markov_chain.linalg.lu_factor
    monkeypatch.setattr(markov_chain, "_FEWEST_ITERATED_STATES", 1)
    monkeypatch.setattr(
        markov_chain.linalg, "lu_factor", lambda *a, **k: factorised.append(1) or factorise(*a, **k)
    )
    rng, chain = np.random.default_rng(0), markov_chain.DriftingChain()
    for _ in range(2):  # the second chain has nothing to do with the first
        moves = 0.99 * np.eye(60)[rng.permutation(60)]
        for _ in range(5):
            moves, rewards = moves * rng.uniform(0.999, 1, moves.shape), rng.normal(size=60)
            found = chain.values(sparse.csr_array(moves), rewards)
            np.testing.assert_allclose(found, np.linalg.solve(np.eye(60) - moves, rewards), 1e-8)
    assert len(factorised) == 2
