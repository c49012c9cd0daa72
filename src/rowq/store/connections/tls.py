"""Makes sure that a connection is as well protected as it was asked to be.

Each driver has its own words for TLS, and some go on without it if the server offers none. So all
that was asked is first read into one mode, the strictest that any parameter names. Each driver is
told that mode in its own words, and `check_outcome` then looks at what it has agreed to.

libpq enforces its `sslmode` by itself, so for PostgreSQL there is only the translation.
"""

import atexit
import configparser
import enum
import os
import ssl
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.store.faults import NoTls

_CLIENT_SSL = 2048  # The bit for TLS in what a MySQL server offers, and in what its client takes.
_FILES = ("ca", "capath", "cert", "key", "cipher")
_SWITCHES = ("mode", "use", "disabled", "verify_cert", "verify_identity", "check_hostname")
# By their letters alone, since tools write ssl-mode, sslMode and ssl_mode.
_NAMES = {
    f"ssl{name.replace('_', '')}": f"ssl_{name}"
    for name in (*_FILES, *_SWITCHES, "key_password", "verify_mode")
} | {"sslverifyservercert": "ssl_verify_identity"}  # MariaDB's name for it.
_OFF = ("false", "0", "no", "off", "none", "")


class TlsMode(enum.IntEnum):
    DISABLED = enum.auto()
    PREFERRED = enum.auto()
    REQUIRED = enum.auto()
    VERIFY_CA = enum.auto()
    VERIFY_IDENTITY = enum.auto()


_LIBPQ_MODES = dict(
    zip(TlsMode, ("disable", "prefer", "require", "verify-ca", "verify-full"), strict=True)
)
_MODES = {
    **{mode.name: mode for mode in TlsMode},
    **{name.upper().replace("-", "_"): mode for mode, name in _LIBPQ_MODES.items()},
    **dict.fromkeys(("TRUE", "1"), TlsMode.REQUIRED),
    **dict.fromkeys(("FALSE", "0"), TlsMode.DISABLED),
    "ALLOW": TlsMode.PREFERRED,
}


def mode_named(text: object) -> TlsMode:
    """By MySQL's name, by libpq's, or as true or false."""
    if (mode := _MODES.get(str(text).upper().replace("-", "_"))) is None:
        modes = ", ".join(TlsMode.__members__)
        raise InvalidInput(f"A mode of TLS is one of {modes}; not {brief(text)}.")
    return mode


def usual_name(parameter: str) -> str:
    return _NAMES.get(parameter.lower().replace("-", "").replace("_", ""), parameter)


class MysqlTls:
    """What a driver's parameters, and the option file that they name, ask for."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.others = {name: one for name, one in parameters.items() if name[:3] != "ssl"}
        if unknown := parameters.keys() - self.others.keys() - {"ssl", *_NAMES.values()}:
            raise InvalidInput(  # To pass it by could leave the connection without TLS.
                f"{brief(min(unknown))} is no TLS parameter that rowq knows. Use ssl_mode, with "
                "ssl_ca, ssl_cert and ssl_key."
            )
        given, asked = parameters.get("ssl"), _in_option_file(parameters)
        self._given_context = given if isinstance(given, ssl.SSLContext) else None
        if isinstance(given, Mapping):
            asked |= given
        elif given is not None:
            asked["use"] = bool(self._given_context) or given
        asked |= {name[4:]: one for name, one in parameters.items() if name[:4] == "ssl_"}
        self._asked = {name: one for name, one in asked.items() if one is not None}
        self.mode = self._strictest(TlsMode.REQUIRED if given else TlsMode.PREFERRED)

    def _strictest(self, otherwise: TlsMode) -> TlsMode:
        asked = self._asked

        def is_on(name: str, default: bool) -> bool:
            return str(asked[name]).lower() not in _OFF if name in asked else default

        named = [mode_named(asked[name]) for name in ("mode", "use") if name in asked]
        if is_on("disabled", False):
            named.append(TlsMode.DISABLED)
        if (mode := max(named, default=otherwise)) is TlsMode.DISABLED:
            return mode
        # An authority is checked once it is named, and with no word on how far, so is the host.
        has_ca = bool(asked.get("ca") or asked.get("capath"))
        checks_name = has_ca and not asked.keys() & {"mode", "verify_cert", "verify_mode"}
        if is_on("verify_identity", is_on("check_hostname", checks_name)):
            return TlsMode.VERIFY_IDENTITY
        if is_on("verify_cert", is_on("verify_mode", has_ca)):
            return max(mode, TlsMode.VERIFY_CA)
        return max(mode, TlsMode.REQUIRED) if has_ca or asked.get("cert") else mode

    def check_outcome(self, connection: Any) -> None:
        """For a connection of any of MySQL's drivers, once it has the server's greeting."""
        if self.mode >= TlsMode.REQUIRED and not is_encrypted(connection):
            raise NoTls(f"TLS is {self.mode.name}, but the server or the driver does not use it.")

    def connect_pymysql(self) -> Any:
        import pymysql

        # Its connect_timeout ends with the TCP handshake, before the server's greeting.
        options = {"read_timeout": self.others["connect_timeout"], **self.others}
        context = self._context()
        connection: Any = pymysql.connect(
            **options, ssl=context, ssl_disabled=not context, defer_connect=True
        )
        self._check_before_password(connection, "ssl")
        connection.connect()
        connection._read_timeout = self.others.get("read_timeout")  # noqa: SLF001 - no public way
        return connection

    async def connect_aiomysql(self) -> Any:
        import aiomysql

        options = {**self.others, "charset": "utf8mb4", "ssl": self._context()}
        connection = aiomysql.Connection(db=options.pop("database", None), **options)
        self._check_before_password(connection, "_ssl_context")
        try:
            await connection._connect()  # noqa: SLF001 - all that aiomysql.connect does
        except Exception as error:
            if isinstance(error.__cause__, ssl.SSLError):  # Its own text leaves the reason out.
                raise error.__cause__ from None
            raise
        return connection

    def connect_mysqlclient(self, connect: Callable[..., Any]) -> Any:
        """It logs in within one call, so the outcome is known only before the first statement."""
        options = dict(self.others)
        first_statement = options.pop("init_command", None)
        if self.mode is not TlsMode.PREFERRED:
            options["ssl_mode"] = self.mode.name
        files = {name: str(self._asked[name]) for name in _FILES if self._asked.get(name)}
        if files and self.mode is not TlsMode.DISABLED:
            options["ssl"] = files
        connection = connect(**options)
        try:
            self.check_outcome(connection)
            if first_statement:
                with connection.cursor() as cursor:
                    cursor.execute(first_statement)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_before_password(self, connection: Any, tls_attribute: str) -> None:
        """PyMySQL and aiomysql have no public way to stop after the server's greeting, and both
        would announce TLS to a server that has none."""
        log_in = connection._request_authentication  # noqa: SLF001

        def check_and_log_in() -> Any:
            self.check_outcome(connection)
            if not is_encrypted(connection):
                connection.client_flag &= ~_CLIENT_SSL
                setattr(connection, tls_attribute, None)
            return log_in()

        connection._request_authentication = check_and_log_in  # noqa: SLF001

    def _context(self) -> ssl.SSLContext | None:
        is_local = self.mode is TlsMode.PREFERRED and self.others.get("unix_socket")
        if self.mode is TlsMode.DISABLED or is_local:
            return None
        if self._given_context:
            return self._given_context
        asked = self._asked
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = self.mode is TlsMode.VERIFY_IDENTITY
            if self.mode < TlsMode.VERIFY_CA:
                context.verify_mode = ssl.CERT_NONE
            elif asked.get("ca") or asked.get("capath"):
                context.load_verify_locations(asked.get("ca") or None, asked.get("capath") or None)
            else:
                context.load_default_certs()
            if asked.get("cert"):
                password = asked.get("key_password") or asked.get("password")
                context.load_cert_chain(asked["cert"], asked.get("key"), password)
            if asked.get("cipher"):
                context.set_ciphers(asked["cipher"])
        except OSError as error:
            named = ", ".join(f"ssl_{name}={asked[name]}" for name in _FILES if asked.get(name))
            raise InvalidInput(f"TLS cannot be set up with {named}: {error}") from None
        return context


def is_encrypted(connection: Any) -> bool:
    return bool(connection.client_flag & connection.server_capabilities & _CLIENT_SSL)


def _in_option_file(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """No driver obeys all that such a file can say about TLS."""
    file = configparser.RawConfigParser(allow_no_value=True, strict=False)
    with suppress(configparser.Error):  # The driver says what is wrong with it, if anything is.
        file.read(os.path.expanduser(parameters.get("read_default_file") or ""))
    groups = filter(file.has_section, ("client", parameters.get("read_default_group") or "client"))
    found = {usual_name(name): one for group in groups for name, one in file.items(group)}
    found["ssl_use"] = found.pop("ssl", found.get("ssl_use", ""))
    given = {name[4:]: one for name, one in found.items() if name[:4] == "ssl_" and one != ""}
    return {name: (value or "true").strip("'\"") for name, value in given.items()}


def libpq_mode(*names: object) -> str:
    """The strictest of these, by libpq's name."""
    strictest = max(names, key=mode_named)
    return "allow" if strictest == "allow" else _LIBPQ_MODES[mode_named(strictest)]


def from_asyncpg(given: Any) -> dict[str, str]:
    """libpq's parameters for asyncpg's `ssl`: a mode's name, a boolean or a context."""
    if given is None:
        return {}
    if given is False or isinstance(given, str):
        return {"sslmode": libpq_mode(given)}
    context = ssl.create_default_context() if given is True else given
    found = {"sslmode": "require"}
    if context.minimum_version is ssl.TLSVersion.TLSv1_3:
        found["ssl_min_protocol_version"] = "TLSv1.3"
    if context.verify_mode == ssl.CERT_NONE:
        return found
    trusted = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
    if not (trusted or given is True) or context.verify_flags & ssl.VERIFY_CRL_CHECK_LEAF:
        raise InvalidInput(
            "The Engine's SSLContext does not show all that it checks, such as the authorities of "
            "a capath or a list of revoked certificates, so rowq cannot check the same. Make it "
            'with an authority\'s cafile=, or pass ssl="verify-full" and set $PGSSLROOTCERT.'
        )
    return found | {
        "sslmode": "verify-full" if context.check_hostname else "verify-ca",
        "sslrootcert": _file_with(trusted, os.getpid()) if trusted else "system",
    }


@cache
def _file_with(certificates: str, owner: int) -> str:
    """libpq reads certificates only from a file. Each process has its own, and removes it."""
    with tempfile.NamedTemporaryFile("w", prefix="rowq-", suffix=".pem", delete=False) as file:
        file.write(certificates)
    atexit.register(lambda: os.remove(file.name) if os.getpid() == owner else None)
    return file.name
