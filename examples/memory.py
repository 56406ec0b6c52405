"""Three problems that no policy can solve from the present observation alone.

raydqn train examples/memory.py:TMaze --network.memory
raydqn train examples/memory.py:BlindCartPole --network.history 4
"""

from raydqn import Categories, Environment, Values, state
from raydqn.kernels.envs.cartpole import CartPole


class BlindCartPole(CartPole):
    """CartPole without its two velocities."""

    observation = Values(2)

    def observe(self, out):
        out[:] = self.position, self.angle


class TMaze(Environment):
    """A sign at the start of a corridor says which way to turn at its end (Bakker 2001)."""

    LEFT, RIGHT, FORWARD = range(3)
    CORRIDOR, JUNCTION = 2, 3  # what it sees after the sign, which shows LEFT or RIGHT
    observation = Categories([4])
    actions = 3

    goal = state(int)
    position = state(int)

    def __init__(self, length=30):
        self.length = length
        self.max_steps = length + 1

    def reset(self):
        self.goal = self.randint(0, 1)

    def legal(self, action):
        return (action == self.FORWARD) == (self.position < self.length)

    def step(self, action):
        self.position += 1
        return float(action == self.goal), action != self.FORWARD

    def observe(self, out):
        if self.position == 0:
            out[0] = self.goal
        else:
            out[0] = self.CORRIDOR if self.position < self.length else self.JUNCTION


class RepeatPrevious(Environment):
    """Cards are dealt one by one; name the suit of the 64th last (POPGym's RepeatPreviousHard).

    An episode pays 1 if every answer is right, and guessing pays -0.5.
    """

    observation = Categories([4])
    actions = 4

    def __init__(self, decks=3, back=64):
        self.back = back
        self.suits = state(int, 52 * decks)
        self.max_steps = 52 * decks

    def reset(self):
        for card in range(len(self.suits)):
            self.suits[card] = card % 4
        self.shuffle(self.suits)

    def step(self, action):
        asked, reward = self.steps + 1 - self.back, 0.0
        if asked >= 0:
            reward = (1 if action == self.suits[asked] else -1) / (len(self.suits) - self.back)
        return reward, self.steps == len(self.suits) - 2

    def observe(self, out):
        out[0] = self.suits[self.steps]
