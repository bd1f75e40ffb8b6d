"""How kernels become machine code. Nothing here knows about filtering.

A kernel is plain Python over `Vector`s, `Matrix`es and `Struct`s. A `stage` is a kernel that
takes one struct and is compiled by numba, cached on disk and called by its address. For long runs
`specialise` compiles the same stages again with one struct's sizes as constants.
"""

from statlin.backend.stages import call, four, kernel, prefetch, stage, wide
from statlin.backend.structs import Address, Addresses, Fixed, Indices, Matrix, Struct, Vector

__all__ = [
    "Address",
    "Addresses",
    "Fixed",
    "Indices",
    "Matrix",
    "Struct",
    "Vector",
    "call",
    "four",
    "kernel",
    "prefetch",
    "stage",
    "wide",
]
