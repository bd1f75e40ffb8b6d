"""Smooths one measured signal with nothing given."""
