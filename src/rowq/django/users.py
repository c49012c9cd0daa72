"""Django's users and permissions, for the dashboard and the inbox."""

from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.db import connections
from django.http import HttpRequest

from rowq.server import Person

_SCOPES = {"rowq.view_message": "read", "rowq.work_message": "work", "rowq.change_message": "admin"}


def identify(request: Any) -> Person | None:
    """For `create_app`: whoever is logged in to the Django project, by its session cookie."""
    if not (key := request.cookies.get(settings.SESSION_COOKIE_NAME)):
        return None
    in_django: Any = HttpRequest()
    in_django.session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    try:
        if not (user := get_user(in_django)).is_authenticated:
            return None
        scopes = [scope for permission, scope in _SCOPES.items() if user.has_perm(permission)]
        return Person(user.get_username(), scopes)
    finally:
        connections.close_all()  # No request of Django's ends on this thread, to close them.
