"""The HTTP server: a REST API, the Amazon SQS protocol, a dashboard and metrics."""

from importlib.util import find_spec

from rowq.model.errors import missing_extra

if not all(
    map(find_spec, ("fastapi", "itsdangerous", "jinja2", "prometheus_client", "pygal", "uvicorn"))
):
    raise missing_extra("server", "The HTTP server")

from rowq.server.app import create_app
from rowq.server.dashboard.sign_in import Person

__all__ = ["Person", "create_app"]
