"""A temporary compile directory for PyTensor, which cannot be imported without a writable one."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def _is_writable(directory: Path) -> bool:
    """Return whether ``directory`` is writable, or could be created."""
    ancestor = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    return ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)


def ensure_compile_directory() -> None:
    """Set PyTensor's ``base_compiledir`` if it is not configured and its default is read-only."""
    flags, home = os.environ.get("PYTENSOR_FLAGS", ""), Path(os.path.expanduser("~")).absolute()
    is_configured = (
        "pytensor" in sys.modules
        or "compiledir" in flags
        or "PYTENSORRC" in os.environ
        or os.path.exists(home / ".pytensorrc")
    )
    # On Windows the default is not under the home directory.
    if is_configured or os.name == "nt" or _is_writable(home / ".pytensor"):
        return
    try:
        directory = tempfile.mkdtemp(prefix="pytensor-")
    except OSError:
        # Saved fits can be read without PyTensor, which reports this itself when it is imported.
        return
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, [flags, f"base_compiledir={directory}"]))
