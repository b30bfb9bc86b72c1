"""The grid of a prior: data segments, tails, coordinates and knots."""
