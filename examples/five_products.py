"""Five products are ordered at once. Each is the lost-sales problem of lost_sales.py."""

from raydqn import Categories, Environment, Values, state

MEAN_DEMAND, HOLDING_COST = 5.0, 1.0


class FiveProducts(Environment):
    """The products share nothing, so the least cost is five times that of one."""

    def __init__(self, products=5, lead=2, penalty=4.0, most=15, periods=1000):
        self.penalty, self.max_steps = penalty, periods
        self.actions = Categories([most + 1] * products)  # each order is 0 to `most` units
        self.observation = Values(products * lead)
        self.pipelines = state(int, products, lead)  # the stock on hand, and then what is due

    def step(self, action):
        cost = 0.0
        for pipeline, order in zip(self.pipelines, action, strict=True):
            surplus = pipeline[0] - self.poisson(MEAN_DEMAND)
            pipeline[:-1] = pipeline[1:]
            pipeline[-1] = order
            pipeline[0] += max(surplus, 0)
            cost += HOLDING_COST * max(surplus, 0) + self.penalty * max(-surplus, 0)
        return -cost, False

    def observe(self, out):
        out[:] = self.pipelines.ravel()
