"""Servers with TLS, whose global settings a test may also change. The shared ones have no TLS."""

import os
import shutil

import pytest

from tests.support.certificates import certificate_in
from tests.support.servers import MariaDB, MySQL, PostgreSQL


class WithTls:
    """Its certificate is for localhost, and is its own authority."""

    def _initialise(self):
        super()._initialise()
        self.certificate = certificate_in(self.folder, is_authority=True)
        self.certificate.chmod(0o600)
        shutil.chown(self.certificate, os.stat(self.folder).st_uid)

    def _command(self):
        file = self.certificate
        if self.name == "postgresql":
            more = ["--ssl=on", f"--ssl-cert-file={file}", f"--ssl-key-file={file}"]
        else:
            more = [f"--ssl-cert={file}", f"--ssl-key={file}"]
        without_tls = ("--skip-ssl", "--tls-version=")
        return [*(part for part in super()._command() if part not in without_tls), *more]


class OwnServers(dict):
    def __missing__(self, name):
        [kind] = [kind for kind in (PostgreSQL, MySQL, MariaDB) if kind.name == name]
        self[name] = type(kind.__name__, (WithTls, kind), {})()
        return self[name].start()


@pytest.fixture(scope="package")
def own_servers():
    yield (started := OwnServers())
    for server in started.values():
        server.close()


@pytest.fixture(scope="package")
def strangers_ca(tmp_path_factory):
    return certificate_in(tmp_path_factory.mktemp("ca"), is_authority=True)
