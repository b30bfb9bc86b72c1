"""Distributional regression: covariates, terms, the effects prior and its pilot fit."""
