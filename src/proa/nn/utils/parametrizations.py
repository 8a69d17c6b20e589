"""Ready-made parametrizations. `parametrize.remove_parametrizations` undoes them."""

from proa.nn.utils._parametrizations import spectral_norm, weight_norm

__all__ = ["spectral_norm", "weight_norm"]
