"""Proxies in front of the server, and on a client's way out."""

import os
import re
import select
import socket
import ssl
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import rowq
from rowq.server import create_app
from tests.remote.conftest import TOKEN
from tests.server.serving import serving
from tests.support.certificates import certificate_in
from tests.support.servers import Nginx

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch


@pytest.fixture
def behind_nginx(tmp_path, environment):
    """Serves an app behind the manual's configuration. Gives its URL, and a client for that."""
    manual = (Path(__file__).parents[2] / "docs/http.md").read_text()
    file = certificate_in(tmp_path)
    environment.setenv("SSL_CERT_FILE", str(file))

    @contextmanager
    def serve(app):
        server = re.search(r"```nginx\n(.*?)```", manual, re.S)[1].replace("443", "{port}")
        server = re.sub(r"/etc/rowq/\w+\.pem", str(file), server)
        with (
            serving(app, root_path="/rowq") as inner,
            Nginx(server.replace("http://127.0.0.1:8000", inner)) as nginx,
            httpx.Client(verify=ssl.create_default_context(cafile=file), timeout=60) as client,
        ):
            yield f"https://localhost:{nginx.port}/rowq", client

    return serve


def test_the_manuals_nginx_passes_large_bodies_slashes_and_the_prefix(direct, behind_nginx):
    with behind_nginx(create_app(direct, tokens=TOKEN)) as (url, client):
        with rowq.connect(url, token=TOKEN) as broker:
            assert broker.queue("large").send_many(["x" * 900_000] * 3) == 3
        sent = client.post(
            f"{url}/v1/queues/a%2Fb/messages",
            json={"payload": 1},
            headers={"authorization": f"Bearer {TOKEN}"},
        )
        assert direct.get(sent.json()["id"]).queue == "a/b"
        assert client.get(f"{url}/").headers["location"].startswith("/rowq/login")


def test_a_server_with_no_token_refuses_what_nginx_passes_on(direct, behind_nginx):
    with behind_nginx(create_app(direct)) as (url, client):
        answer = client.get(f"{url}/v1/queues", headers={"host": "localhost"})
    assert (answer.status_code, "no proxy between" in answer.text) == (403, True)


@pytest.mark.parametrize(
    ("scheme", "variables", "is_proxied"),
    [
        ("https", {"https_proxy": "{proxy}"}, True),
        ("https", {"all_proxy": "http://{proxy}"}, True),
        ("https", {"https_proxy": "http://{proxy}", "no_proxy": "{server}"}, False),
        ("http", {"http_proxy": "http://{proxy}", "all_proxy": "http://{proxy}"}, False),
    ],
)
def test_the_proxy_variables_mean_what_they_do_to_httpx(scheme, variables, is_proxied, environment):
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        places = {"proxy": proxy, "server": server}
        places = {name: f"127.0.0.1:{one.getsockname()[1]}" for name, one in places.items()}
        for name, value in variables.items():
            environment.setenv(name, value.format(**places))
        with pytest.raises(rowq.DatabaseUnavailable):  # Neither answers.
            rowq.connect(f"{scheme}://{places['server']}", timeout=0.2).queues()
        assert select.select([proxy, server], [], [], 0)[0] == [proxy if is_proxied else server]


def test_a_faulty_proxy_is_refused_and_not_shown(environment):
    environment.setenv("https_proxy", "ftp://me:s3cret@127.0.0.1:1")
    with pytest.raises(rowq.InvalidInput, match="HTTPS_PROXY") as refusal:
        rowq.connect("https://127.0.0.1:1").queues()
    assert "s3cret" not in str(refusal.value)
