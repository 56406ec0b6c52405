"""MinAtar's Seaquest: torpedo fish and submarines, rescue divers, and come up for air in time."""

from typing import NamedTuple

from screen import LAST, Game, on_screen

from raydqn import state

FRONT, BACK, TORPEDO, TRAIL, BULLET, FISH, SUBMARINE, AIR, RESCUED, DIVER = range(10)
STAY, LEFT, UP, RIGHT, DOWN, FIRE = range(6)
FULL_TANK, FULL_BOAT, RELOAD = 200, 6, 5
STEPS_PER_DIVER, STEPS_PER_STROKE, STEPS_PER_BULLET = 30, 6, 11


class Swimmer(NamedTuple):
    row: int
    column: int
    heading: int
    next_move: int = 0
    next_shot: int = 0

    def moved(self, next_move=0):
        return Swimmer(
            self.row, self.column + self.heading, self.heading, next_move, self.next_shot
        )


def remove_one_at(swimmers, other):
    """Take away the first of them that is in the other's cell, and say if there was one."""
    for index, swimmer in enumerate(swimmers):
        if swimmer.row == other.row and swimmer.column == other.column:
            del swimmers[index]
            return True
    return False


class Seaquest(Game):
    planes, actions = 10, 6

    torpedoes = state(list[Swimmer], 3)
    divers = state(list[Swimmer], 3)
    fish = state(list[Swimmer], 32)
    submarines = state(list[Swimmer], 32)
    bullets = state(list[Swimmer], 48)
    row = state(int)
    column = state(int)
    heading = state(int)
    air = state(int)
    rescued = state(int)
    submerged = state(bool)
    level = state(int)  # rises each time that the player comes up
    next_enemy = state(int)
    next_shot = state(int)
    points = state(int)  # of this step
    sunk = state(bool)

    def reset(self):
        self.column, self.heading, self.air, self.next_enemy = 5, -1, FULL_TANK, 20

    def play(self, action):
        self.points = 0
        if self.steps == self.next_enemy:
            self.next_enemy += max(20 - self.level, 1)
            self.let_an_enemy_in()
        if self.steps and self.steps % STEPS_PER_DIVER == 0:
            column, heading = self.side_to_enter()
            first_move = self.steps + STEPS_PER_STROKE - 1
            self.divers.append(Swimmer(self.randint(1, LAST - 1), column, heading, first_move))
        self.steer(action)
        self.move_torpedoes()
        self.move_divers()
        self.move_enemies(self.submarines, armed=True)
        self.move_bullets()
        self.move_enemies(self.fish, armed=False)
        self.breathe()
        return float(self.points), self.sunk

    def enemy_pause(self):
        return max(5 - self.level // 2, 2)

    def let_an_enemy_in(self):
        column, heading = self.side_to_enter()
        is_submarine, row = self.random() < 1 / 3, self.randint(1, LAST - 1)
        for enemies in (self.fish, self.submarines):
            if any(enemy.row == row and enemy.heading != heading for enemy in enemies):
                return
        first_move, first_shot = self.steps + self.enemy_pause(), self.steps + STEPS_PER_BULLET - 1
        if is_submarine:
            self.submarines.append(Swimmer(row, column, heading, first_move, first_shot))
        else:
            self.fish.append(Swimmer(row, column, heading, first_move))

    def steer(self, action):
        if action == FIRE and self.steps >= self.next_shot:
            self.next_shot = self.steps + RELOAD
            self.torpedoes.append(Swimmer(self.row, self.column, self.heading))
        elif action in (LEFT, RIGHT):
            self.heading = 1 if action == RIGHT else -1
            self.column = min(max(self.column + self.heading, 0), LAST)
        else:
            self.row = min(max(self.row + (action == DOWN) - (action == UP), 0), LAST - 1)

    def touches(self, swimmer):
        return swimmer.row == self.row and swimmer.column == self.column

    def move_torpedoes(self):
        for index in reversed(range(len(self.torpedoes))):
            torpedo = self.torpedoes[index] = self.torpedoes[index].moved()
            hit = remove_one_at(self.fish, torpedo) or remove_one_at(self.submarines, torpedo)
            self.points += hit
            if hit or not on_screen(torpedo.column):
                del self.torpedoes[index]

    def move_divers(self):
        for index in reversed(range(len(self.divers))):
            diver, has_room = self.divers[index], self.rescued < FULL_BOAT
            if self.steps == diver.next_move and not (has_room and self.touches(diver)):
                diver = self.divers[index] = diver.moved(self.steps + STEPS_PER_STROKE)
            boards = has_room and self.touches(diver)
            self.rescued += boards
            if boards or not on_screen(diver.column):
                del self.divers[index]

    def move_enemies(self, enemies, armed):
        for index in reversed(range(len(enemies))):
            enemy, hit = enemies[index], False
            self.sunk |= self.touches(enemy)
            if self.steps == enemy.next_move:
                enemy = enemy.moved(self.steps + self.enemy_pause() + 1)
                self.sunk |= self.touches(enemy)
                hit = not self.touches(enemy) and remove_one_at(self.torpedoes, enemy)
            if armed and self.steps == enemy.next_shot:
                enemy = enemy._replace(next_shot=self.steps + STEPS_PER_BULLET)
                self.bullets.append(enemy)
            enemies[index] = enemy
            self.points += hit
            if hit or not on_screen(enemy.column):
                del enemies[index]

    def move_bullets(self):
        for index in reversed(range(len(self.bullets))):
            bullet = self.bullets[index]
            moved = self.bullets[index] = bullet.moved()
            self.sunk |= self.touches(bullet) or self.touches(moved)
            if not on_screen(moved.column):
                del self.bullets[index]

    def breathe(self):
        self.sunk |= self.air <= 0
        if self.row > 0:
            self.air, self.submerged = self.air - 1, True
        elif self.submerged and self.rescued == 0:
            self.sunk = True
        elif self.submerged:
            if self.rescued == FULL_BOAT:
                self.points, self.rescued = self.points + self.air_gauge(), 0
            self.air, self.submerged = FULL_TANK, False
            self.rescued, self.level = self.rescued - 1, self.level + 1

    def air_gauge(self):
        return self.air * 10 // FULL_TANK

    def observe(self, out):
        self.light(out, self.row, self.column, FRONT)
        self.light(out, self.row, self.column - self.heading, BACK)
        for column in range(self.air_gauge()):
            self.light(out, LAST, column, AIR)
        for column in range(LAST - self.rescued, LAST):
            self.light(out, LAST, column, RESCUED)
        for plane, shots in ((TORPEDO, self.torpedoes), (BULLET, self.bullets)):
            for shot in shots:
                self.light(out, shot.row, shot.column, plane)
        for plane, swimmers in (
            (FISH, self.fish),
            (SUBMARINE, self.submarines),
            (DIVER, self.divers),
        ):
            for swimmer in swimmers:
                self.light(out, swimmer.row, swimmer.column, plane)
                self.light(out, swimmer.row, swimmer.column - swimmer.heading, TRAIL)
