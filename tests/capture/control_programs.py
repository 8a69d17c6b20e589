"""Seeded functions with nested branches and loops, views, writes, draws and inner gradients."""

import random

import proa
from proa import static

SIZE = 3


class Generated:
    """`function(x, y, w)` gives a scalar. It may write to `buffer`, and draws random numbers."""

    def __init__(self, seed, depth=2, effects=True):
        self._random = random.Random(seed)
        self._effects = effects
        self.buffer = proa.zeros(SIZE, dtype=proa.float64)
        self._run = self._sequence(depth, 3, force=True)

    def function(self, x, y, w):
        scratch, log = x * y, x * 0.5
        a, b = self._run((x * 1, y * 1), (w, scratch, log))
        return (a * b).sum() + (a.sin() * log).sum()

    def _sequence(self, depth, most, force=False):
        choose = self._random
        steps = [self._step(depth) for _ in range(choose.randint(1, most))]
        if force:
            steps.insert(
                choose.randrange(len(steps)), choose.choice([self._cond, self._loop])(depth)
            )

        def run(pair, outer):
            for step in steps:
                pair = step(pair, outer)
            return pair

        return run

    def _step(self, depth):
        makers = [self._arithmetic] * 3 + [self._write, self._inner_gradient]
        makers += [self._effect] * self._effects + [self._cond, self._loop] * 2 * (depth > 0)
        return self._random.choice(makers)(depth)

    def _arithmetic(self, _):
        return self._random.choice(
            [
                lambda p, o: (p[1], p[0]),
                lambda p, o: (proa.tanh(p[0] @ o[0]), p[1]),
                lambda p, o: (p[0], (p[0] * p[1]).sin()),
                lambda p, o: (p[0] * 0.5 + o[1].cos(), p[0]),
                lambda p, o: (proa.softmax(p[1], 0), p[0] - p[1].mean()),
                lambda p, o: (p[0] + p[1].detach(), proa.sigmoid(p[1])),
                lambda p, o: (p[0], proa.ones(SIZE, dtype=proa.float64)),
            ]
        )

    def _write(self, _):
        start = self._random.randrange(SIZE)

        def write(pair, outer):
            own = outer[1].clone()
            own[start:] += pair[0][start:]
            return pair[0], own.tanh()

        def write_outside(pair, outer):
            outer[2][start:].add_(pair[0][start:].sin())
            return pair[0], pair[1] * 0.5 + outer[2]

        return self._random.choice([write, write_outside])

    def _effect(self, _):
        def count(pair, outer):
            with proa.no_grad():
                self.buffer.mul_(0.5).add_(pair[0])
            return pair[0], pair[1] + self.buffer

        def draw(pair, outer):
            return pair[0] * proa.rand(SIZE, dtype=proa.float64), pair[1]

        return self._random.choice([count, draw])

    def _inner_gradient(self, _):
        def step(pair, outer):
            point = pair[0] + outer[0][0]
            (slope,) = proa.autograd.grad((point * pair[1]).sin().sum(), point, create_graph=True)
            return slope, pair[1]

        return step

    def _cond(self, depth):
        first, second = self._sequence(depth - 1, 2), self._sequence(depth - 1, 2)
        index, bound = self._random.randrange(SIZE), self._random.uniform(-0.3, 0.6)
        return lambda pair, outer: static.cond(
            pair[0][index] > bound, lambda: first(pair, outer), lambda: second(pair, outer)
        )

    def _loop(self, depth):
        body = self._sequence(depth - 1, 2)
        turns, bound = self._random.randint(1, 3), self._random.uniform(-0.8, 0.2)

        def loop(pair, outer):
            def turn(i, pair):
                a, b = body(pair, outer)
                return i + 1, (a + 0.1 * i, b)

            goes_on = lambda i, pair: (pair[1][0] > bound) & (i < turns)  # noqa: E731
            return static.while_loop(goes_on, turn, (0, pair))[1]

        return loop
