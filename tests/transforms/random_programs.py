"""Seeded random programs that differentiate a function of a batch of points up to four times."""

import math
import random

import proa
from proa import ir
from proa.ir import ops
from tests.transforms.programs import grads

BATCHES = [(1,), (3,), (5,), (24,), (50,), (97,), (211,), (7, 9), (1, 40), (3, 2, 11)]
CURVES = [
    *(ops.tanh, ops.sin, ops.cos, ops.sigmoid, ops.silu, ops.gelu, ops.gelu_tanh, ops.softplus),
    *(ops.elu, ops.relu, ops.leaky_relu, ops.atan, ops.erf, ops.square, ops.abs, ops.neg),
    lambda h: ops.exp(ops.mul(h, -0.5)),
    lambda h: ops.mul(h, ops.sigmoid(ops.mul(1.5, h))),
    lambda h: ops.pow(ops.tanh(h), 3),
    lambda h: ops.sqrt(ops.add(ops.mul(h, h), 1)),
    lambda h: ops.log(ops.add(2, ops.square(h))),
    lambda h: ops.where(ops.gt(h, 0), ops.sin(h), ops.mul(h, h)),
    lambda h: ops.add(h, ops.floor(h)),
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.program = ir.Program()
        self.parameters = []
        self.batch = self.random.choice(BATCHES)
        self.rows = math.prod(self.batch)
        with ir.Builder(self.program):
            self.program.outputs = self.step()
        ir.verify(self.program)

    def chance(self, probability):
        return self.random.random() < probability

    def input(self, *shape):
        self.program.inputs.append(ir.Value(shape, proa.float64))
        return self.program.inputs[-1]

    def parameter(self, *shape):
        self.parameters.append(self.input(*shape))
        return self.parameters[-1]

    def step(self):
        count, style = self.random.randint(1, 3), self.random.choice(["one", "columns", "vectors"])
        if style == "one":
            self.points = [self.input(*self.batch, count)]
        else:
            shape = (*self.batch, 1) if style == "columns" else self.batch
            self.points = [self.input(*shape) for _ in range(count)]
        features = ops.cat([ops.reshape(x, (self.rows, -1)) for x in self.points], 1)
        extra = 4 * self.chance(0.15)
        if extra:
            features = ops.cat([self.input(extra, count), features], 0)
        values = [features, self.dense(features)]
        for _ in range(self.random.randint(1, 4)):
            values.append(self.random.choice(CURVES)(self.layer(values)))
        outputs = ops.slice(self.dense(values[-1], 2), 0, extra, extra + self.rows)
        terms = [(0, ops.select(outputs, 1, 0)), (0, ops.slice(outputs, 1, 1, 2))]
        for _ in range(self.random.randint(2, 5)):
            order, term = self.random.choice([t for t in terms[-3:] if t[0] < 4] or terms[:2])
            terms.append((order + 1, self.derivative(term)))
            if self.chance(0.5):
                terms.append(self.combination(terms))
        residual = terms[-1][1]
        for _, term in terms[:-1]:
            if self.chance(0.6):
                residual = ops.add(ops.reshape(residual, term.shape), self.scaled(term))
        loss = ops.mean(ops.square(residual))
        targets = self.parameters + self.points * self.chance(0.3)
        return [residual, terms[-1][1], *grads(loss, targets)]

    def dense(self, h, width=None):
        width = width or self.random.randint(1, 5)
        if self.chance(0.85):
            return ops.linear(h, self.parameter(width, h.shape[1]), self.parameter(width))
        weight = self.parameter(width, h.shape[1])
        return ops.transpose(ops.matmul(weight, ops.transpose(h, 0, 1)), 0, 1)

    def layer(self, values):
        h, other = values[-1], self.random.choice(values)
        width = h.shape[1]
        layers = [
            lambda: self.dense(h),
            lambda: self.dense(ops.cat([h, other], 1)),
            lambda: ops.add(h, self.dense(other, width)),
            lambda: ops.mul(h, ops.sigmoid(self.dense(other, width))),
            lambda: ops.div(h, ops.add(1, ops.square(ops.slice(other, 1, 0, 1)))),
            lambda: ops.sub(h, ops.mean(other, (1,), True)),
            lambda: ops.mul(h, self.parameter(width)),
            lambda: ops.softmax(h, 1),
            lambda: ops.layer_norm(h, (width,), self.parameter(width), None, 0.1),
            lambda: ops.add(h, ops.logsumexp(other, (1,), True)),
            lambda: ops.mul(h, ops.detach(ops.slice(other, 1, 0, 1))),
            lambda: ops.sum(ops.matmul(ops.unsqueeze(h, 2), ops.unsqueeze(other, 1)), (2,)),
            lambda: ops.mul(h, ops.prod(other, (1,), True)),
            lambda: ops.sub(h, ops.amax(other, (1,), True)),
            lambda: ops.maximum(h, self.dense(other, width)),
            lambda: ops.slice_scatter(h, ops.slice(other, 1, 0, 1), 1, width - 1),
        ]
        if self.chance(0.05):
            return ops.sub(h, ops.mean(h, (0,), True))
        return self.random.choice(layers)()

    def derivative(self, term):
        if self.chance(0.4):
            found = grads(self.random.choice([ops.sum, ops.mean])(term), self.points)
        elif self.chance(0.7):
            found = grads(term, self.points)
        else:
            weights = ops.cos(term) if self.chance(0.5) else self.parameter(*term.shape)
            found = grads(term, self.points, weights)
        gradient = ops.reshape(self.random.choice(found), (self.rows, -1))
        return ops.select(gradient, 1, self.random.randrange(gradient.shape[1]))

    def scaled(self, term):
        scalings = [
            lambda: term,
            lambda: ops.neg(term),
            lambda: ops.mul(self.random.choice([2, -0.3]), term),
            lambda: ops.div(term, 3),
            lambda: ops.mul(term, ops.exp(self.parameter())),
            lambda: ops.div(term, ops.add(2, self.parameter(1))),
        ]
        return self.random.choice(scalings)()

    def combination(self, terms):
        (order, first), (other_order, second) = terms[-1], self.random.choice(terms)
        combine = self.random.choice([ops.add, ops.sub, ops.mul])
        result = combine(self.scaled(first), ops.reshape(second, first.shape))
        return max(order, other_order), result


def random_program(seed):
    return Generator(seed).program
