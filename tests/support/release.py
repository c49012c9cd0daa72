"""An earlier rowq, taken from this repository's history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path


def install(commit: str, folder: Path) -> Path:
    """Returns the folder to import it from. It is pure Python, and uses today's dependencies."""
    archive = subprocess.run(
        ["git", "archive", commit, "src/rowq"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        raise RuntimeError(f"Commit {commit} is not in this clone. Run `git fetch --unshallow`.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


def environment(installed: Path, url: str) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": str(installed), "ROWQ_URL": url}
