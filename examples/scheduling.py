"""Job scheduling: order the jobs on one machine so that their weighted lateness is least."""

from raydqn import Environment, Values, state


class Scheduling(Environment):
    now = state(int)

    def __init__(self, jobs=8):
        self.actions = jobs  # the job to run next
        self.observation = Values((jobs, 4))
        self.minutes = state(int, jobs)
        self.due = state(int, jobs)
        self.weight = state(int, jobs)
        self.waiting = state(bool, jobs)

    def reset(self):
        self.waiting[:] = True
        for job in range(self.actions):
            self.minutes[job] = self.randint(1, 100)
            self.weight[job] = self.randint(1, 10)
        for job in range(self.actions):
            self.due[job] = int(sum(self.minutes) * self.uniform(0.1, 0.7))

    def legal(self, action):
        return self.waiting[action]

    def step(self, action):
        self.waiting[action] = False
        self.now += self.minutes[action]
        late = max(self.now - self.due[action], 0)
        return -self.weight[action] * late, not any(self.waiting)

    def observe(self, out):
        out[:] = 0
        for job in range(self.actions):
            if self.waiting[job]:
                out[4 * job] = 1
                out[4 * job + 1] = self.minutes[job]
                out[4 * job + 2] = self.weight[job]
                out[4 * job + 3] = self.due[job] - self.now
