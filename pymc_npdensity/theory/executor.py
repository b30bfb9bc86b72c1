"""Run the replicates of a study on any executor, and checkpoint each result."""

import json
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from pymc_npdensity.io.schema import load_document
from pymc_npdensity.io.spec import RECIPE
from pymc_npdensity.progress import track_progress
from pymc_npdensity.theory.replicates import Study
from pymc_npdensity.threads import limit_blas_threads

type Job = tuple[str, int, int]
"""A prior's label, a sample size and a replicate index."""
type Result = dict[str, Any]

CHECKPOINT_KIND = "pymc_npdensity contraction checkpoint 1"
COMPARED_RECIPE_KEYS = ("base", "method", "arguments", "code")


def _normalize_header(header: dict[str, Any]) -> dict[str, Any]:
    """Parse each prior's recipe, so that headers compare equal across storage format versions."""
    priors = {}
    for label, (name, recipe_text, *other_fields) in header["prior"].items():
        recipe = load_document(RECIPE, recipe_text)
        priors[label] = [name, [recipe[key] for key in COMPARED_RECIPE_KEYS], *other_fields]
    return header | {"prior": priors}


def _find_changed_keys(stored_header: dict[str, Any], header: dict[str, Any]) -> list[str]:
    stored_values = _normalize_header(stored_header)
    return [
        key for key, value in _normalize_header(header).items() if stored_values.get(key) != value
    ]


@dataclass(frozen=True)
class Checkpoint:
    """A JSON Lines file: a header that identifies the study, then one line per replicate."""

    path: Path

    def _read_lines(self) -> list[str]:
        # An interrupted study may have left an incomplete last line.
        return self.path.read_text(errors="replace").split("\n")[:-1] if self.path.exists() else []

    def read_header(self) -> dict[str, Any] | None:
        """Return the stored header, or None if the file is missing or empty."""
        if not self.path.exists() or not self.path.stat().st_size:
            return None
        first_line = next(iter(self._read_lines()), "")
        if not first_line.startswith(json.dumps({"kind": CHECKPOINT_KIND})[:-1]):
            raise ValueError(f"{self.path} is not a checkpoint. Give `checkpoint` another path.")
        return json.loads(first_line)

    def open_or_create(self, header: dict[str, Any]) -> dict[Job, Result]:
        """Create the file, or check that it has this ``header``; return the stored results."""
        text = json.dumps({"kind": CHECKPOINT_KIND, **header})
        stored_header = self.read_header()
        if stored_header is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(text + "\n", newline="\n")
        elif changed_keys := _find_changed_keys(stored_header, json.loads(text)):
            raise ValueError(
                f"{self.path} is the checkpoint of a study with another `{changed_keys[0]}`. "
                "Give `checkpoint` a new path, or delete that file."
            )
        with self.path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
        return {tuple(job): result for job, result in map(json.loads, self._read_lines()[1:])}

    def append_result(self, job: Job, result: Result) -> None:
        """Append the result of ``job`` to the file."""
        with self.path.open("a", newline="\n") as file:
            file.write(json.dumps([job, result]) + "\n")


def _describe_failure(error: BaseException) -> Result:
    return {"failure": f"{type(error).__name__}: {error}"}


def _run_job(studies: Mapping[str, Study], job: Job) -> Result:
    try:
        return studies[job[0]].run_replicate(*job[1:])
    except Exception as error:
        return _describe_failure(error)


_FIRST_JOB_LOCK = threading.Lock()


@lru_cache(maxsize=1)
def _load_studies(serialized_studies: bytes) -> tuple[Mapping[str, Study], set[str]]:
    """Deserialize the studies once per worker, so that their compiled models are reused.

    The set collects the labels of the studies whose first job has started.
    """
    return cloudpickle.loads(serialized_studies), set()


def _run_worker_job(serialized_studies: bytes, job: Job) -> Result:
    # A study's first job imports and compiles, which two threads cannot safely do at once.
    with _FIRST_JOB_LOCK:
        studies, initialized_labels = _load_studies(serialized_studies)
        if job[0] not in initialized_labels:
            initialized_labels.add(job[0])
            return _run_job(studies, job)
    return _run_job(studies, job)


def _iterate_results(
    studies: Mapping[str, Study], jobs: Sequence[Job], executor: Executor | None
) -> Generator[tuple[Job, Result]]:
    if executor is None:
        yield from ((job, _run_job(studies, job)) for job in jobs)
        return
    # Unlike an executor's own pickling, this serializes lambdas and notebook functions.
    serialized_studies = cloudpickle.dumps(
        {name: study.copy_without_caches() for name, study in studies.items()}
    )
    futures = {executor.submit(_run_worker_job, serialized_studies, job): job for job in jobs}
    try:
        for future in as_completed(futures):
            error = future.exception()
            yield futures[future], future.result() if error is None else _describe_failure(error)
    finally:
        for future in futures:
            future.cancel()


def run_jobs(
    studies: Mapping[str, Study],
    jobs: Sequence[Job],
    executor: Executor | None,
    checkpoint: Checkpoint | None,
    progressbar: bool,
) -> dict[Job, Result]:
    """Return each job's result or failure. Failures are not stored, so resuming retries them."""
    results = {}
    # Worker threads share one BLAS thread count, so the limit must outlast every replicate.
    with limit_blas_threads(), closing(_iterate_results(studies, jobs, executor)) as completed:
        for job, result in track_progress(completed, "Replications", progressbar, len(jobs)):
            results[job] = result
            if checkpoint is not None and "failure" not in result:
                checkpoint.append_result(job, result)
    return results
