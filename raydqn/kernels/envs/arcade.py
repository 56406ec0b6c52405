"""The battle minigame of Space Station 13: defeat the enemy before your hp or mp runs out."""

from typing import Any

from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import state
from raydqn.kernels.spaces import Values

ATTACK, HEAL, CHARGE = range(3)


class Arcade(Environment):
    # Scaled by the range in which games are decided, which is narrower than the limits.
    observation = Values(5, low=0, high=(30, 20, 45, 20, 200), dtype="int16")
    actions = 3
    max_steps = 201
    tracked = {"win_rate": "won"}

    hp = state(int)
    mp = state(int)
    enemy_hp = state(int)
    enemy_mp = state(int)
    won = state(bool)

    def reset(self) -> None:
        self.hp, self.mp, self.enemy_hp, self.enemy_mp = 30, 10, 45, 20

    def step(self, action: int) -> tuple[float, bool]:
        if action == ATTACK:
            self.enemy_hp -= self.randint(2, 6)
        elif action == HEAL:
            self.hp += self.randint(6, 8)
            self.mp -= self.randint(1, 3)
        else:
            self.mp += self.randint(4, 7)

        if self.enemy_hp <= 0 or self.enemy_mp <= 0:
            self.won = True
        elif self.enemy_mp <= 5 and self.random() < 0.4:
            self.mp -= self.randint(2, 3)
        elif self.enemy_hp <= 10 and self.enemy_mp > 4:
            self.enemy_hp += 4
            self.enemy_mp -= 4
        else:
            self.hp -= self.randint(3, 6)

        lost = self.hp <= 0 or self.mp <= 0
        self.hp, self.mp, self.enemy_hp = _clamp(self.hp), _clamp(self.mp), _clamp(self.enemy_hp)
        return (-1.0 if lost else 1.0 if self.won else 0.0), lost or self.won

    def observe(self, out: Any) -> None:
        out[:] = self.hp, self.mp, self.enemy_hp, self.enemy_mp, self.steps

    def render(self) -> str:
        bars = {"hp": self.hp, "mp": self.mp, "enemy hp": self.enemy_hp, "enemy mp": self.enemy_mp}
        return "\n".join(f"{name:>8} {n:3} {'█' * ((n + 1) // 2)}" for name, n in bars.items())


def _clamp(points: int) -> int:
    return min(max(points, 0), 100)
