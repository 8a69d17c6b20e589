"""The built-in backends. Each package here names its `Backend` subclass `BACKEND`."""
