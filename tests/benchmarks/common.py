"""Run benchmark cases in parallel, and report on their targets."""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from pymc_npdensity.progress import track_progress


def run_in_parallel(function, cases):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return list(
            track_progress(pool.map(function, cases, chunksize=2), "Fitting", total=len(cases))
        )


def print_table(title, table, digits=3):
    print(f"\n{title}\n{table.round(digits).to_string()}")


def check_targets(targets):
    """Print which targets were met, and exit with a failure if any was not."""
    print()
    for target, met in sorted(targets.items()):
        print("met   " if met else "MISSED", target)
    sys.exit(not all(targets.values()))


def time_call(function, *args, **kwargs):
    """Return the wall-clock seconds of a call, and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def run_selected_parts(**parts):
    """Run the parts that the command line names, or all of them."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", choices=parts)
    selected = parser.parse_args().parts or parts
    check_targets({target: met for name in selected for target, met in parts[name]().items()})
