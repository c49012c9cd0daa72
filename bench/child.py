"""Runs one trial in a process of its own. Both environments import this, so it needs no package."""

import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

ROOT = Path(__file__).parents[1]

# Each figure's name is its unit. The first is the one that a table leads with.
Figures = dict[str, float]


class TrialFailed(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise TrialFailed(f"{what}: found {found}, expected {wanted}.")


def run_trial(
    trial: str,
    url: str,
    *,
    python: str | Path = sys.executable,
    rowq_folder: Path | None = None,
    timeout: float,
    **arguments: Any,
) -> Figures:
    """Call `module:function` in a new process, and end whatever that leaves running.

    That process, and those that it starts, import rowq from `rowq_folder` if one is given.
    """
    with tempfile.TemporaryDirectory(prefix="rowq-trial-") as folder:
        result, log = Path(folder, "result"), Path(folder, "log")
        request = {"trial": trial, "result": str(result), "arguments": {"url": url, **arguments}}
        env = {**os.environ, "TMPDIR": folder}  # So that a killed process leaves no files.
        if rowq_folder:
            env["PYTHONPATH"] = str(rowq_folder)
        with log.open("wb") as output:
            process = _start(
                python, request, stdout=output, stderr=output, env=env, start_new_session=True
            )
        try:
            ending = f"It ended with status {process.wait(timeout)}."
        except subprocess.TimeoutExpired:
            ending = f"It did not end within {timeout:g} seconds."
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if result.exists():
            figures: Figures = json.loads(result.read_text())
            return figures
        text = without_password(log.read_text(errors="replace"), url)
        raise TrialFailed(f"{ending}\n{text[-2000:]}".strip())


@contextlib.contextmanager
def alongside(function: str, **arguments: Any) -> Iterator[None]:
    """For a trial that needs a second process: it runs until the block ends."""
    process = _start(sys.executable, {"trial": function, "result": None, "arguments": arguments})
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def without_password(text: str, url: str) -> str:
    password = urlsplit(url).password
    return text.replace(password, "***") if password else text


def _start(python: str | Path, request: dict[str, Any], **how: Any) -> subprocess.Popen[bytes]:
    # On standard input, because arguments would show the password to `ps`.
    process = subprocess.Popen(
        [python, "-m", "bench.child"], cwd=ROOT, stdin=subprocess.PIPE, **how
    )
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(request).encode())
    return process


def _serve_request() -> None:
    request = json.load(sys.stdin)
    module, _, name = request["trial"].partition(":")
    status = 1
    try:
        figures = getattr(importlib.import_module(module), name)(**request["arguments"])
        if request["result"]:
            Path(request["result"]).write_text(json.dumps(figures))
        status = 0
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(status)  # A contestant's threads may never end by themselves.


if __name__ == "__main__":
    _serve_request()
