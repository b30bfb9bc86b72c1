"""From a trace to densities, bands and distances."""
