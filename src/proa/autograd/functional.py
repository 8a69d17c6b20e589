"""Jacobians, Hessians and their products with vectors, for functions of tensors.

`inputs` is a tensor or a tuple of them, and the results are nested to match. With `create_graph`
they can be differentiated in turn. A derivative that is zero because nothing connects an output to
an input is an error with `strict`. `vectorize` changes nothing: `proa.func` batches the rows.
"""

from proa.autograd._functional import hessian, hvp, jacobian, jvp, vhp, vjp

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]
