"""What `act` and `scores` take, and what they refuse."""

import numpy as np
import pytest
import torch

import raydqn
from raydqn import Categories, Flags, Policy, RaydqnError, Values
from raydqn.kernels.spaces import Part, Spaces
from raydqn.learner.config import NetworkConfig

SMALL = NetworkConfig(hidden=(8,))
PARTS = (Part(("at",), (2,)), Part(("card",), (), (1,), (3,)))


def test_a_masked_policy_asks_for_its_mask(device):
    policy = Policy(Spaces(Values(2), 3, masked=True), SMALL).to(device)
    rows = np.zeros((3, 2))
    with pytest.raises(RaydqnError, match=r"trained with a mask.*act\(observations, mask\)"):
        policy.act(rows)
    for mask in (np.eye(3, dtype=bool), np.eye(3, dtype=np.int8), torch.eye(3, device=device)):
        assert policy.act(rows, mask).tolist() == [0, 1, 2]
        assert np.isfinite(policy.scores(rows, mask)).tolist() == np.eye(3).tolist()


@pytest.mark.parametrize("row", [[0, 1, 2], [0.2, 0.3, 0.5], [0, -np.inf, 0], [np.nan, 1, 0]])
def test_a_mask_that_is_not_boolean_is_refused(row):
    with pytest.raises(RaydqnError, match="the mask must be boolean"):
        Policy(Spaces(Values(2), 3, masked=True), SMALL).act([[0, 0]], [row])


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("space", "row", "cause"),
    [
        (Flags(2), [1, 0.5], "must be boolean, or 0 and 1, but holds 0.5"),
        (Flags(2), [200, 0], "but holds 200"),
        (Categories([3, 3]), [1, 1.5], "outside its category"),
        (Categories([3, 3]), [1, 3], "outside its category"),
        (Values(2), [0, np.nan], "NaN"),
    ],
    ids=str,
)
def test_what_no_observation_can_hold_is_refused(space, row, cause, kind):
    policy = Policy(Spaces(space, 3), SMALL)
    for method in (policy.act, policy.scores):
        with pytest.raises(RaydqnError, match=cause):
            method(kind([row]))


def test_scores_take_what_act_takes(device):
    policy = Policy(Spaces(Values(5), 3, parts=PARTS), SMALL).to(device)
    wanted = policy.network(torch.tensor([[0.5, -1, 0, 1, 0]], device=device)).cpu().numpy()
    batch = {"at": np.array([[0.5, -1]], ">f8"), "card": np.array([2], np.uint32)}
    for given in (batch, [{"at": [0.5, -1], "card": 2}]):
        assert policy.scores(given) == pytest.approx(wanted, abs=1e-5)
        assert policy.act(given) == wanted.argmax()
    with pytest.raises(RaydqnError, match="outside its category"):
        policy.scores([{"at": [0, 0], "card": 0}])


def test_the_scores_of_a_tensor_can_be_differentiated():
    rows = torch.ones((1, 2), requires_grad=True)
    Policy(Spaces(Values(2), 3), SMALL).scores(rows).sum().backward()
    assert rows.grad.abs().sum() > 0


def test_dir_shows_what_is_imported_on_first_use():
    assert {"train", "load", "make", "ode"} <= set(dir(raydqn))
