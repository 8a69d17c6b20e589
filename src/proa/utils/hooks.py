"""What registering a hook gives."""

from proa.autograd._hooks import RemovableHandle

__all__ = ["RemovableHandle"]
