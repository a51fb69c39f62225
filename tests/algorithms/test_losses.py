"""Each loss, on values worked by hand."""

import math

import pytest
import torch

from pessibench.algorithms.neural.bc import cloning_loss
from pessibench.algorithms.neural.bcq import allowed_actions, bcq_loss
from pessibench.algorithms.neural.cql import cql_loss

t = torch.tensor


def test_cqls_penalty_is_the_logsumexp_gap():
    loss = cql_loss(t([[[1.0, 0.0]]]), t([[0]]), backups=t([[1.0]]), alpha=t([1.0]))
    assert loss.item() == pytest.approx(0.3133, abs=5e-5)


def test_cql_adds_half_the_squared_error_and_keeps_members_apart():
    q = t([[[1.0, 0.0], [2.0, 2.0]]] * 2)
    loss = cql_loss(q, t([[1, 0]] * 2), backups=t([[3.0, 1.0]] * 2), alpha=t([0.0, 2.0]))
    error, gap = (4.5 + 0.5) / 2, (math.log(1 + math.e) + math.log(2)) / 2
    assert loss.tolist() == pytest.approx([error, error + 2 * gap])


def test_cloning_is_the_negative_log_likelihood():
    logits = t([[[0.0, math.log(3)], [0.0, math.log(3)]]])
    expected = -(math.log(0.25) + math.log(0.75)) / 2
    assert cloning_loss(logits, t([[0, 1]])).item() == pytest.approx(expected)


def test_bcq_sums_huber_likelihood_and_logit_penalty():
    q, logits = t([[[1.0, 9.0], [9.0, 0.0]]]), t([[[2.0, 0.0], [-1.0, -1.0]]])
    huber = (0.5 * 0.5**2 + (3 - 0.5)) / 2
    likelihood = (math.log(1 + math.exp(-2)) + math.log(2)) / 2
    loss = bcq_loss(q, logits, t([[0, 1]]), backups=t([[1.5, 3.0]]))
    assert loss.item() == pytest.approx(huber + likelihood + 0.01 * (4 + 0 + 1 + 1) / 4)


@pytest.mark.parametrize(
    ("threshold", "allowed"), [(0.0, [1, 1, 1]), (0.3, [1, 1, 0]), (0.5, [1, 0, 0]), (1, [1, 0, 0])]
)
def test_bcq_allows_actions_near_the_likeliest(threshold, allowed):
    assert allowed_actions(t([0.65, 0.25, 0.1]).log() - 7, threshold).tolist() == allowed
