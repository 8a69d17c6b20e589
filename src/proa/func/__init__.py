"""Function transforms, spelled as in `torch.func`. They compose with each other and `compile`."""

from proa.func._functional_call import functional_call, stack_module_state
from proa.func._jacobians import hessian, jacfwd, jacrev
from proa.func._products import grad, grad_and_value, jvp, vjp
from proa.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
