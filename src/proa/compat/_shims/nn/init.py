"""The initialisers' older names, which lack the underscore."""

from proa.nn import init

OVERRIDES = {
    name.removesuffix("_"): function
    for name, function in vars(init).items()
    if name.endswith("_") and not name.startswith("_")
}
