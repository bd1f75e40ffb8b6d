"""Users' Python functions, as the kernels meet them."""
