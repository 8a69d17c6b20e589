"""Forward derivatives in place of nested `grad` ops. See docs/derivatives.md."""

from proa.transforms._forward._choice import Choice, choosing, forward_where_cheaper

__all__ = ["Choice", "choosing", "forward_where_cheaper"]
