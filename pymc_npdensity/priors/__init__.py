"""The priors on densities, one module each, and what they share."""
