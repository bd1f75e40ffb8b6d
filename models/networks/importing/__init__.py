"""Networks trained elsewhere.

Each reader retraces its library's forward pass in `signals`. `layout` turns the result into
layers, and `checking` compares those with the original.
"""
