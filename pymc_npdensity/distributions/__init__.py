"""Base distributions, grid densities and mixtures, on NumPy arrays or PyTensor graphs."""
