"""Search and afterstate learning, against a game that is small enough to solve exactly."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import TINY

import raydqn
from raydqn import Categories, Flags, RaydqnError, Searchable, state
from raydqn.actors.config import RolloutConfig
from raydqn.actors.rollout import Identity
from raydqn.algorithms.afterstate import search
from raydqn.algorithms.afterstate.audit import audit_searchable
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.policy import SearchPolicy
from raydqn.algorithms.afterstate.rollout import AfterstateRollout
from raydqn.kernels.batch import CompiledBatch
from raydqn.learner.config import NetworkConfig
from raydqn.learner.lines import Lines
from raydqn.learner.muon import Muon, orthogonalized
from raydqn.learner.weights import Weights
from raydqn.tools.export import export

GOAL = 12
CONFIG = AfterstateConfig(samples=4, gamma=0.9, reward_scale=0.5, optimism=1.0)


class Race(Searchable):
    """Each turn deals a card from 1 to 3. Play it, roll a die, or from an even square, sprint.

    A step costs 1, and passing the goal costs 3 for each square too many.
    """

    observation = Categories([GOAL + 5, 3])
    afterstate = Categories([GOAL + 5])
    actions = deals = 3
    max_steps = 5
    square = state(int)
    card = state(int)

    def reset(self):
        self.deal(self.randint(0, 2))

    def step(self, action):
        outcome = self.simulate(action)
        self.deal(self.randint(0, 2))
        return outcome

    def simulate(self, action):
        self.square += self.card if action == 0 else self.randint(1, 4) if action == 1 else 5
        return -1.0 - 3 * max(self.square - GOAL, 0), self.square >= GOAL

    def deal(self, index):
        self.card = index + 1

    def dealt(self):
        return self.card - 1

    def legal(self, action):
        return action < 2 or self.square % 2 == 0

    def observe(self, out):
        out[:] = self.square, self.card - 1

    def recall(self, observation):
        self.square, self.card = observation[0], observation[1] + 1

    def observe_afterstate(self, out):
        out[0] = self.square


def guess(squares):
    return (squares * 7 % 5) / 4 + squares / 32


@cache
def exact(square, card, depth, width=3, config=CONFIG):
    """Expectimax by plain recursion."""

    def mean(steps):
        total = 0.0
        for end in (square + step for step in steps):
            total += config.reward_scale * (-1 - 3 * max(end - GOAL, 0))
            if end < GOAL and depth == 1:
                total += config.gamma * (guess(end) + config.baseline)
            elif end < GOAL:
                best = [max(exact(end, c, depth - 1, width, config)) for c in (1, 2, 3)]
                total += config.gamma * np.mean(best)
        return total / len(steps)

    values = np.array([mean([card]), mean([1, 2, 3, 4]), -np.inf if square % 2 else mean([5])])
    if depth > 1:
        shallow = exact(square, card, 1, width, config)
        values[shallow < np.sort(shallow)[-width]] = -np.inf
    return values


POSITIONS = [(square, card) for square in range(GOAL) for card in (1, 2, 3)]


def observations(device="cpu"):
    return torch.tensor([(s, c - 1) for s, c in POSITIONS], dtype=torch.uint8, device=device)


@pytest.mark.parametrize(("depth", "width"), [(1, 3), (2, 3), (3, 3), (2, 1), (3, 2)])
def test_the_search_is_expectimax(device, depth, width, monkeypatch):
    monkeypatch.setitem(search._LEVEL_BYTES, device.type, 60_000)  # so that levels come in parts
    searcher = search.Search(Race(), lambda stored: guess(stored.float()), CONFIG)
    wanted = [exact(*position, depth, width) for position in POSITIONS]
    for searcher.padded in (False, True):
        values = searcher.action_values(searcher.recall(observations(device)), depth, width)
        np.testing.assert_allclose(values.cpu(), wanted, rtol=1e-6)


@pytest.mark.gpu
def test_a_few_games_are_searched_in_a_graph_with_the_same_values():
    torch.manual_seed(0)
    policy = SearchPolicy(Race(), NetworkConfig(precision="float32"), CONFIG)
    for depth, rows in [(1, 1), (2, 1), (2, 5), (2, 3)]:
        positions = observations()[rows : 2 * rows]
        wanted = policy.cpu().look_ahead(depth, 2).stored_scores(positions)
        policy.cuda().stored_scores(observations("cuda")[:rows])
        assert len(policy._graphs) == 1
        torch.testing.assert_close(
            policy.stored_scores(positions.cuda()).cpu(), wanted, atol=1e-4, rtol=0
        )


class Unrepeatable(Race):
    """`simulate` meets other luck than `step`, so afterstates are read from positions."""

    def step(self, action):
        self.random()
        return Race.step(self, action)


@pytest.mark.parametrize("env", [Race, Unrepeatable])
def test_targets_are_lambda_returns_that_stop_at_endings_and_at_random_moves(device, env):
    config = AfterstateConfig(**{**vars(CONFIG), "epsilon": 0.3, "td_lambda": 0.6})
    envs, shape = CompiledBatch(env(), 32, device), RolloutConfig(envs=32, steps=9)
    rollout = AfterstateRollout(envs, shape, config, NetworkConfig(hidden=(4,)), Identity())
    rollout.search.network = lambda stored: guess(stored.float())
    rollout.capturable = False  # a graph would not call `watched`
    rollout.prepare()
    turns, step = [], envs.step

    def watched(actions):
        before = envs.obs.tolist()
        step(actions)
        turns.append((before, (envs.terminated | envs.truncated).tolist()))

    envs.step = watched
    rollout.collect()
    records, cuts = rollout.records.numpy().reshape(9, 32), set()
    for lane in range(32):
        error = 0.0
        for (before, ended), record in zip(turns[::-1], records[::-1, lane], strict=True):
            square, card = before[lane]
            if env is Race and square == 0:  # no move has led to it
                assert record["obs"] > 0
                continue
            values = exact(square, card + 1, 1)
            cut = ended[lane], bool(record["action"] != values.argmax())
            target = values.max() + (0 if any(cut) else 0.9 * 0.6 * error)
            assert (record["obs"], record["target"]) == (square, pytest.approx(target, abs=1e-5))
            error = target - guess(square) - config.baseline
            cuts.add(cut)
    assert len(cuts) == 4


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_it_learns_the_optimal_values_and_goes_on_from_a_checkpoint(device, optimizer, tmp_path):
    settings = {
        **TINY,
        "device": device.type,
        "rollout": {"envs": 128, "steps": 4},
        "replay": {"capacity": 2048, "warmup": 0},
        "network": {"hidden": [32, 32]},
        "afterstate": {
            **{"gamma": 1, "reward_scale": 1, "epsilon": 0.5, "batch_size": 256, "burst": 4},
            **{"optimizer": optimizer, "learning_rate": 0.01},
        },
    }
    run = raydqn.train(Race, algo="afterstate", steps=64_000, out=tmp_path, **settings)
    raydqn.resume(run.path, steps=4000, quiet=True)
    undiscounted = AfterstateConfig(gamma=1.0)
    optimal = np.array([exact(*position, GOAL + 1, 3, undiscounted) for position in POSITIONS])
    for depth in (1, 2):
        policy = raydqn.load(run.checkpoint("latest"), device.type, depth)
        np.testing.assert_allclose(policy.scores(observations(device)).cpu(), optimal, atol=0.15)
        chosen = optimal[range(len(optimal)), policy.act(observations().numpy())]
        assert (optimal.max(1) - chosen).max() < 0.1
    with pytest.raises(RaydqnError, match="ONNX cannot express"):
        export(run.path, tmp_path / "policy.onnx")
    with pytest.raises(RaydqnError, match="depth must be from 1 to 6"):
        raydqn.evaluate(run.path, depth=7)


class Stacked(Race):
    """Most cards are ones."""

    def step(self, action):
        outcome = self.simulate(action)
        self.deal(max(self.randint(-2, 2), 0))
        return outcome

    def chance(self, index):
        return 1.0 if index else 3.0


def test_a_value_for_each_deal_is_that_of_its_position_and_is_weighed_by_its_chance(
    device, tmp_path
):
    settings = {
        **TINY,
        "device": device.type,
        "rollout": {"envs": 128, "steps": 4},
        "replay": {"capacity": 2048, "warmup": 0},
        "network": {"hidden": [32, 32]},
        "afterstate": {"gamma": 1, "reward_scale": 1, "epsilon": 0.5, "by_deal": True, "burst": 4},
    }
    settings["afterstate"] |= {"batch_size": 256, "learning_rate": 0.01}
    run = raydqn.train(Stacked, algo="afterstate", steps=64_000, out=tmp_path, **settings)

    def after(square):
        if square >= GOAL:
            return -1 - 3 * (square - GOAL)
        return -1 + np.dot((0.6, 0.2, 0.2), [max(moves(square, card)) for card in (1, 2, 3)])

    @cache
    def moves(square, card):
        rolled = np.mean([after(square + die) for die in (1, 2, 3, 4)])
        return after(square + card), rolled, -np.inf if square % 2 else after(square + 5)

    optimal = np.array([moves(*position) for position in POSITIONS])
    policy = raydqn.load(run.checkpoint("latest"), device.type)
    np.testing.assert_allclose(policy.scores(observations(device)).cpu(), optimal, atol=0.15)
    by_deal = policy.search.value(torch.arange(1, GOAL, dtype=torch.uint8, device=device)[:, None])
    np.testing.assert_allclose(by_deal.cpu().flatten(), optimal.max(1)[3:], atol=0.15)


class Untold(Race):
    dealt = Searchable.dealt


class Mistold(Race):
    def dealt(self):
        return self.card % 3


class Bust(Race):
    def step(self, action):
        reward, ended = self.simulate(action)
        return reward, ended or self.deal(self.randint(0, 2))[1]

    def deal(self, index):
        self.card = index + 1
        return 0.0, index == 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Untold, "by_deal needs Untold.dealt"),
        (Mistold, "gives 1 after deal 0"),
        (Bust, "no deal may end the game, but .* deal 2 of Bust does"),
    ],
)
def test_a_value_for_each_deal_needs_positions_that_tell_their_deal(env, message):
    with pytest.raises(RaydqnError, match=message):
        audit_searchable(env(), by_deal=True)


class Forgetful(Race):
    def recall(self, observation):
        self.square, self.card = observation[0], 1


class Leaky(Race):
    def observe_afterstate(self, out):
        out[0] = self.square + GOAL


class Hurried(Race):
    def simulate(self, action):
        return Race.simulate(self, action)[0], self.steps == 1


class Blank(Race):
    recall = Searchable.recall


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("arcade", "arcade is no raydqn.Searchable"),
        (Forgetful, "Forgetful.recall must give the position that was observed"),
        (Leaky, r"afterstate\[0\] is \d+, outside its space"),
        (Blank, "Blank needs a recall method"),
    ],
)
def test_an_environment_that_cannot_be_searched_is_refused(env, message, tmp_path):
    with pytest.raises(RaydqnError, match=message):
        raydqn.train(env, algo="afterstate", out=tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()


def test_state_that_recall_loses_is_pointed_out():
    assert audit_searchable(Race()) == ""
    assert "another reward or ending after Hurried.recall" in audit_searchable(Hurried())


class Lottery(Searchable):
    """Both actions pay 10 one time in eight. `observe` leaves 7 bits of its byte alone."""

    observation = Flags(1)
    actions = 2

    def step(self, action):
        return 10.0 * (self.random() < 1 / 8), True

    def observe(self, out):
        raydqn.set_flag(out, 0, True)

    def recall(self, observation):
        pass


def test_training_samples_afresh_at_each_visit_to_a_position(device):
    envs, shape = CompiledBatch(Lottery(), 512, device), RolloutConfig(envs=512, steps=4)
    config, network = AfterstateConfig(samples=4), NetworkConfig(hidden=(4,))
    rollout = AfterstateRollout(envs, shape, config, network, Identity())
    rollout.prepare()
    rollout.collect()
    assert rollout.records.obs.unique().tolist() == [1]
    assert rollout.records.target.mean().item() == pytest.approx(1.25, abs=0.1)


def test_only_an_afterstate_policy_takes_a_depth():
    with pytest.raises(RaydqnError, match="--algo afterstate"):
        raydqn.load("builtin:mastermind", depth=2)


def test_lines_has_the_outputs_and_gradients_of_its_plain_form(device):
    torch.manual_seed(0)
    network = Lines(Flags(45, (3, 3, 5)), 2, NetworkConfig(hidden=(4, 7, 9, 6, 11)))
    network.to(device, torch.float64).output.data.normal_()
    flags = torch.randint(2, (13, 45), dtype=torch.float64, device=device)

    def residual(x, up, down):
        return x + (x @ up.T).relu() @ down

    cells = (flags.view(13, 3, 15) @ network.embedding.T).view(13, 3, 4, 3)
    for up, down in zip(network.up, network.down, strict=True):
        lines = cells.flatten(2) if up.shape[0] != 9 else cells.flatten(1, 2).mT
        lines = residual(lines, up, down)
        cells = (lines if up.shape[0] != 9 else lines.mT).reshape(cells.shape)
    summary = (cells.flatten(1) @ network.summary.T).relu()
    plain = (residual(summary, network.head_up, network.head_down) @ network.output.T).float()
    outputs, weights = network(flags), torch.randn_like(plain)
    torch.testing.assert_close(outputs, plain)
    found = (torch.autograd.grad(y, list(network.parameters()), weights) for y in (outputs, plain))
    torch.testing.assert_close(*found)
    with torch.no_grad():
        torch.testing.assert_close(network(flags), plain)


@pytest.mark.parametrize("rows", [150, 256])
def test_the_kernel_of_a_step_of_lines_is_its_plain_form_both_ways(device, rows):
    from raydqn.learner.lines.fused import residual

    torch.manual_seed(0)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    shapes = (2, 224, rows), (2, 224, rows), (128, 224), (128, 224)
    x, slope, up, down = (torch.randn(shape, device=device).div(8).to(dtype) for shape in shapes)
    hidden = (x.mT @ up.T).relu()
    inner = (slope.mT @ down.T) * (hidden > 0)
    wanted = x + down.T @ hidden.mT, hidden, slope + up.T @ inner.mT, inner
    found = x, torch.empty_like(hidden), slope, torch.empty_like(inner)
    residual(x, x, up, down, found[1])
    residual(slope, slope, down, up, found[3], hidden)
    torch.testing.assert_close(found, wanted, atol=8 * torch.finfo(dtype).eps + 1e-5, rtol=0)


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_muon_keeps_the_singular_vectors_and_levels_their_values(shape):
    matrices = torch.randn((2, *shape), generator=torch.Generator().manual_seed(0)) * 1e-6
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalized(matrices, torch.float32) @ right.mT
    values = middle.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.65 and values.max() < 1.25
    torch.testing.assert_close(middle, values.diag_embed(), atol=1e-3, rtol=0)


def test_muon_leaves_a_frozen_matrix_alone():
    network = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    network[0].requires_grad_(False)
    weights = Weights({"scores": network}, NetworkConfig(), torch.device("cpu"))
    before = [layer.weight.clone() for layer in network]
    muon = Muon(weights, weight_decay=0.5)
    muon.plan(1000, 0.1)
    muon.step()
    assert torch.equal(network[0].weight, before[0])
    torch.testing.assert_close(network[1].weight, 0.95 * before[1])
