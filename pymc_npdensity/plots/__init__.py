"""Plots on any ArviZ backend."""
