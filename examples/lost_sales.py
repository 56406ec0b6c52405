"""The textbook lost-sales problem (Zipkin 2008), whose least long-run costs are known."""

from raydqn import Environment, Values, state

MEAN_DEMAND, HOLDING_COST = 5.0, 1.0


class LostSales(Environment):
    """An order arrives after `lead` periods. Each sale that finds no stock costs `penalty`."""

    actions = 21  # order 0 to 20 units

    def __init__(self, lead=2, penalty=4.0):
        self.penalty = penalty
        self.pipeline = state(int, lead)  # the stock on hand, and then the orders as they are due
        self.observation = Values(lead)

    def step(self, action):
        surplus = self.pipeline[0] - self.poisson(MEAN_DEMAND)
        for place in range(len(self.pipeline) - 1):
            self.pipeline[place] = self.pipeline[place + 1]
        self.pipeline[-1] = action
        self.pipeline[0] += max(surplus, 0)
        return -HOLDING_COST * max(surplus, 0) - self.penalty * max(-surplus, 0), False

    def observe(self, out):
        out[:] = self.pipeline
