"""rowq as a Django app. Add "rowq.django" to INSTALLED_APPS.

`broker` is on the project's database, and `Backend` is a backend for `django.tasks`.
`identify` opens the dashboard to the project's users.
"""

import importlib.util
from typing import TYPE_CHECKING

from rowq.model.errors import missing_extra

if importlib.util.find_spec("django") is None:
    raise missing_extra("django", "rowq.django")

from rowq.django.project import broker

if TYPE_CHECKING:
    from rowq.django.tasks_backend import Backend
    from rowq.django.users import identify as identify

__all__ = ["Backend", "broker"]

if not TYPE_CHECKING:
    import lazy_loader

    # Late, since Django 5.2 has the tasks framework only if its backport is installed, and
    # `identify` needs the server's extra.
    _LATE = {"tasks_backend": ["Backend"], "users": ["identify"]}
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs=_LATE)
