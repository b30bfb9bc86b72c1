"""Validated observations, detection of rounding, observation models and their statistics."""
