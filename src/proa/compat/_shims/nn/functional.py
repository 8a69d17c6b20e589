"""Older names in `torch.nn.functional`."""

from functools import partial

from proa.nn.functional import interpolate as upsample

__all__ = ["upsample", "upsample_bilinear", "upsample_nearest"]

upsample_bilinear = partial(upsample, mode="bilinear", align_corners=True)
upsample_nearest = partial(upsample, mode="nearest")
