"""A message and job queue in the SQL database that you already have.

The public names are listed in `__init__.pyi`, which type checkers read too. Each is imported when
it is first used, so that `rowq --help` stays quick.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `from rowq import *` must not need the extras that these modules do.
__all__ = [name for name in _names if name not in ("alembic", "server", "spark", "testing")]
