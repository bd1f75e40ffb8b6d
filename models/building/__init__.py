"""From a model's description to the maps that the kernels evaluate."""
