"""Latent Gaussian models of a tilt, their Laplace approximation, and model selection."""
