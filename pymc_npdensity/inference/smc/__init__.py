"""Sequential Monte Carlo, for normalizing constants and rare events."""
