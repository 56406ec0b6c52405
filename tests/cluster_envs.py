"""A user's own file of environments, which are learned in a moment."""

from raydqn import Categories, Environment, state


class Echo(Environment):
    """Repeat four digits. Chance scores 1, and the best policy 4."""

    observation = Categories([4])
    actions = 4
    max_steps = 4
    digit = state(int)

    def reset(self):
        self.digit = self.randint(0, 3)

    def step(self, action):
        reward = float(action == self.digit)
        self.digit = self.randint(0, 3)
        return reward, self.steps == 3

    def observe(self, out):
        out[0] = self.digit


class Doomed(Echo):
    """Raises in every episode, too late for the dry run at start-up to find."""

    max_steps = 1000

    def step(self, action):
        if self.steps == 400:
            raise ValueError("the simulator is broken")
        return 0.0, False
