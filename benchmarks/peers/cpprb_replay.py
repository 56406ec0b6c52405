"""cpprb's prioritized replay on the work of `raydqn bench replay`. Prints one JSON line."""

import json
import time

import cpprb
import numpy as np

CAPACITY, BATCH = 2**24, 2**14


def main():
    fields = {"obs": {"shape": 4}, "act": {"dtype": np.uint8}, "rew": {}, "done": {}}
    replay = cpprb.PrioritizedReplayBuffer(CAPACITY, fields | {"next_obs": {"shape": 4}}, alpha=0.6)
    generator = np.random.default_rng(0)
    obs, errors = generator.random((BATCH, 4), np.float32), generator.random(BATCH, np.float32)
    actions = np.zeros(BATCH, np.uint8)

    def insert():
        replay.add(obs=obs, act=actions, rew=errors, done=errors, next_obs=obs, priorities=errors)

    for _ in range(CAPACITY // BATCH):
        insert()
    began, cycles = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < 2:
        insert()
        replay.update_priorities(replay.sample(BATCH, beta=0.4)["indexes"], errors)
        cycles += 1
    print(json.dumps({"transitions_per_s": cycles * BATCH / spent}))


if __name__ == "__main__":
    main()
