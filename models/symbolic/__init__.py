"""Learned functions as SymPy expressions. These modules import SymPy, so they load on first use."""
