"""Recurrent PPO in one JAX program, with raydqn's network and cell, on CartPole.

    python jax_memory.py ppo --memory 256
    python jax_memory.py ppo --scan associative

It plays 32 steps, and then learns in 4 epochs of 4 minibatches of whole sequences. All products
lie outside the scan, which has three forms. Prints one JSON line.
"""

import argparse
import json
import sys
import time

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("algorithm", choices=["ppo"])
parser.add_argument("--envs", type=int, default=16384)
parser.add_argument("--steps", type=int, default=32)
parser.add_argument("--hidden", type=int, nargs="+", default=[64, 64])
parser.add_argument("--memory", type=int, default=256, help="numbers in the state")
parser.add_argument("--scan", choices=["loop", "unrolled", "associative"], default="unrolled")
parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16")
parser.add_argument("--seconds", type=float, default=3.0)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--take-turns", action="store_true", help="as raydqn bench does")
parser.add_argument("--compile-early", action="store_true", help="before its turn")
args = parser.parse_args()

ENV, ENV_PARAMS = gymnax.make("CartPole-v1")
GAMMA, PAIRS = 0.99, args.memory // 2
INDEX = jnp.arange(PAIRS)
ANGLES = jnp.where(INDEX < PAIRS // 2, jnp.pi * (INDEX + 0.5) / (PAIRS // 2), 0)
SPANS = 2 * 64 ** (INDEX * 0.618034 % 1)


def turn(factor, pair):
    """The product of two complex numbers, each given as its two parts."""
    return factor[0] * pair[0] - factor[1] * pair[1], factor[0] * pair[1] + factor[1] * pair[0]


def scan(state, kept, written):
    """state[t] = kept[t] * rotation * state[t - 1] + written[t]"""
    factor = (kept * jnp.cos(ANGLES), kept * jnp.sin(ANGLES))

    def add(pair, other):
        return pair[0] + other[0], pair[1] + other[1]

    if args.scan == "associative":

        def combine(early, late):
            return turn(late[0], early[0]), add(turn(late[0], early[1]), late[1])

        factor, written = jax.lax.associative_scan(combine, (factor, written))
        return add(turn(factor, state), written)

    def step(state, row):
        kept, written = row
        turned = turn((jnp.cos(ANGLES), jnp.sin(ANGLES)), state)
        state = add((kept * turned[0], kept * turned[1]), written)
        return state, state

    return jax.lax.scan(step, state, (kept, written), unroll=args.scan == "unrolled")[1]


class Recurrent(nn.Module):
    """Layers, the cell, and one more layer for both the policy and the value."""

    @nn.compact
    def __call__(self, state, x, starts):
        def dense(width, x, **init):
            return nn.Dense(width, dtype=jnp.dtype(args.dtype), **init)(x)

        for width in args.hidden:
            x = nn.tanh(dense(width, x))
        gate = nn.sigmoid(dense(PAIRS, x).astype(jnp.float32) - jnp.log(SPANS - 1))
        gain = gate * jnp.where(ANGLES > 0, SPANS**0.5, 1)
        written = (gain * dense(PAIRS, x), gain * dense(PAIRS, x))
        states = scan(state, (1 - gate) * (1 - starts[..., None]), written)
        x = nn.tanh(dense(width, states[0]) + dense(width, states[1]) + dense(width, x))
        small = nn.initializers.orthogonal(0.01)
        head = dense(ENV.num_actions + 1, nn.tanh(dense(width, x)), kernel_init=small)
        head = head.astype(jnp.float32)
        return (states[0][-1], states[1][-1]), head[..., :-1], head[..., -1]


NET = Recurrent()
OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-3, eps=1e-5))


def begin(key, count):
    obs, games = jax.vmap(ENV.reset, (0, None))(jax.random.split(key, count), ENV_PARAMS)
    return obs, games, jnp.ones(count), (jnp.zeros((count, PAIRS)), jnp.zeros((count, PAIRS)))


def move(params, lanes, key, choose):
    obs, games, starts, state = lanes
    action_key, env_key = jax.random.split(key)
    state, logits, value = NET.apply(params, state, obs[None], starts[None])
    action = choose(action_key, logits[0])
    after, games, reward, *ends, _ = jax.vmap(ENV.step, (0, 0, 0, None))(
        jax.random.split(env_key, len(obs)), games, action, ENV_PARAMS
    )
    done = (ends[0] | ends[-1]).astype(jnp.float32)
    row = (obs, starts, action, log_prob(logits[0], action), value[0], reward, done)
    return (after, games, done, state), row


def log_prob(logits, action):
    return jnp.take_along_axis(jax.nn.log_softmax(logits), action[..., None], -1)[..., 0]


def loss(params, state, obs, starts, action, old_log_prob, advantage, target):
    _, logits, value = NET.apply(params, state, obs, starts)
    ratio = jnp.exp(log_prob(logits, action) - old_log_prob)
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).mean()
    entropy = -(nn.softmax(logits) * nn.log_softmax(logits)).sum(-1).mean()
    return 0.25 * ((value - target) ** 2).mean() - gain - 0.01 * entropy


def iterate(carry, key):
    params, moments, lanes = carry
    first_state, (play_key, shuffle_key) = lanes[3], jax.random.split(key)
    lanes, rows = jax.lax.scan(
        lambda lanes, key: move(params, lanes, key, jax.random.categorical),
        lanes,
        jax.random.split(play_key, args.steps),
    )

    def gae(later, row):
        value, reward, done = row
        advantage = 0.05 * reward + GAMMA * (1 - done) * (later[1] + 0.95 * later[0]) - value
        return (advantage, value), advantage

    last_value = NET.apply(params, lanes[3], lanes[0][None], lanes[2][None])[2][0]
    _, advantage = jax.lax.scan(gae, (0 * last_value, last_value), rows[4:], None, True, True)
    normalized = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    batch = (*rows[:4], normalized, advantage + rows[4])

    def update(carry, chosen):
        state = jax.tree.map(lambda x: x[chosen], first_state)
        gradient = jax.grad(loss)(carry[0], state, *(column[:, chosen] for column in batch))
        change, moments = OPTIMIZER.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], change), moments), None

    orders = jax.vmap(jax.random.permutation, (0, None))(
        jax.random.split(shuffle_key, 4), args.envs
    )
    (params, moments), _ = jax.lax.scan(update, (params, moments), orders.reshape(16, -1))
    return params, moments, lanes


@jax.jit
def evaluate(params, key):
    _, rows = jax.lax.scan(
        lambda lanes, key: move(params, lanes, key, lambda _, logits: logits.argmax(-1)),
        begin(key, 256),
        jax.random.split(key, ENV_PARAMS.max_steps_in_episode),
    )
    reward, done = rows[5:]
    return (reward * (done.cumsum(0) - done == 0)).sum(0).mean()


def pause(word):
    if args.take_turns:
        print(word, flush=True)
        sys.stdin.readline()


def main():
    key = jax.random.key(args.seed)
    lanes = begin(key, args.envs)
    params = NET.init(key, lanes[3], lanes[0][None], lanes[2][None])
    carry = (params, OPTIMIZER.init(params), lanes)
    lowered = jax.jit(
        lambda carry, key, count: iterate(carry, jax.random.fold_in(key, count)), donate_argnums=0
    ).lower(carry, key, 0)
    run = lowered.compile() if args.compile_early else None
    evaluate(params, key).block_until_ready()
    pause("ready")
    run = run or lowered.compile()
    carry = jax.block_until_ready(run(carry, key, 0))
    began, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < args.seconds:
        for _ in range(5):
            carry, count = run(carry, key, count + 1), count + 1
        jax.block_until_ready(carry)
    result = {"steps_per_s": round(count * args.steps * args.envs / spent)}
    result["final_return"] = float(evaluate(carry[0], key))
    pause("done")
    print(json.dumps(vars(args) | result))


if __name__ == "__main__":
    main()
