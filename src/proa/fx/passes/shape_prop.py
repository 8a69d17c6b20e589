"""Notes the shape and dtype of every node's value."""

from proa.fx.passes._shape_prop import ShapeProp, TensorMetadata

__all__ = ["ShapeProp", "TensorMetadata"]
