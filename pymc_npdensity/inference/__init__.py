"""The samplers of ``npd.fit``, their registry and retry policy, and SMC."""
