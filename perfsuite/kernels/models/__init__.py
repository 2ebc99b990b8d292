"""Small models in plain torch, whose steps run only library and compiled kernels."""
