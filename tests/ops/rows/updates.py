from functools import reduce

import torch

from tests.ops.table import Row, T, positive


def rounded_once(formula):
    def reference(*operands):
        tensors = [x for x in operands if isinstance(x, torch.Tensor)]
        dtype = reduce(
            torch.promote_types, [x.dtype for x in tensors if x.ndim] or [tensors[0].dtype]
        )
        dtype = dtype if dtype.is_floating_point else torch.float32
        wide = torch.promote_types(dtype, torch.float32)
        return formula(*(torch.as_tensor(x, dtype=wide) for x in operands)).to(dtype)

    return reference


BLENDS = [(T(3, 37), T(3, 37), T(), T()), (T(5), T(5), 0.9, 0.1)]
ROWS = [
    Row("blend", rounded_once(lambda x, y, a, b: a * x + b * y), BLENDS),
    Row("blend_square", rounded_once(lambda x, y, a, b: a * x + b * y**2), BLENDS),
    Row(
        "descend",
        rounded_once(lambda x, m, v, c, eps, lr: x - lr * m / (c * v.sqrt() + eps)),
        [(T(3, 37), T(3, 37), T(3, 37, domain=positive), T(domain=positive), 1e-3, T())],
    ),
]
