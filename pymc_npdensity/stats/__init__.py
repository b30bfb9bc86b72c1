"""Statistics of arrays of draws: bands, LOO, distances, diagnostics and summaries."""
