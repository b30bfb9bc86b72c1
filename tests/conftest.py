import os

# Test processes run side by side, and their matrices are small.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Graphs compile with numba. Only an interpreted Scan would call the C++ compiler, for minutes.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")
os.environ.setdefault("MPLBACKEND", "Agg")

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
