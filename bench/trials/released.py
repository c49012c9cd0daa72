"""Trials on the released rowq, to show whether today's code has become slower."""

import sys
import tempfile
from pathlib import Path

from bench.child import Figures, expect
from tests.support import release


def drain(url: str, count: int) -> Figures:
    _import_the_release()
    from bench.trials.drain import plain

    return plain(url, count)


def bulk_send(url: str, count: int) -> Figures:
    _import_the_release()
    from bench.trials.send import bulk

    return bulk(url, count)


def _import_the_release() -> None:
    installed = release.install("e3d718c", Path(tempfile.mkdtemp()))
    sys.path.insert(0, str(installed))
    import rowq

    expect("The folder of the rowq that runs", Path(rowq.__file__).parents[1], installed)
