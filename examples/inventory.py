"""Inventory control: each day, choose how much to order. Demand that finds no stock is lost."""

from raydqn import Environment, Values, state


class Inventory(Environment):
    actions = 11  # order 0 to 10 units
    max_steps = 200
    tracked = {"lost_sales": "lost"}

    stock = state(int)
    lost = state(int)

    def __init__(self, lead_time=3, mean_demand=5.0, holding_cost=25.0, lost_sale_cost=100.0):
        self.mean_demand = mean_demand
        self.holding_cost = holding_cost
        self.lost_sale_cost = lost_sale_cost
        self.arriving = state(int, lead_time)  # on each of the next days
        self.observation = Values(lead_time)

    def step(self, action):
        demand = self.poisson(self.mean_demand)
        sold = min(demand, self.stock)
        self.stock -= sold
        self.lost += demand - sold
        cost = self.holding_cost * self.stock + self.lost_sale_cost * (demand - sold)

        self.arriving[-1] = action
        self.stock += self.arriving[0]
        for day in range(1, len(self.arriving)):
            self.arriving[day - 1] = self.arriving[day]
        return -cost, False

    def observe(self, out):
        out[0] = self.stock
        for day in range(1, len(out)):
            out[day] = self.arriving[day - 1]
