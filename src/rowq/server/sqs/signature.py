"""Checks AWS Signature Version 4. The secret access key is a token; the key's id is free."""

import hashlib
import hmac
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote

from starlette.requests import Request

from rowq.server.sqs.errors import SqsError
from rowq.server.tokens import Token, Tokens

_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    _ALGORITHM + r" +Credential=[^, ]*/(?P<scope>\d{8}/(?P<region>[\w-]{1,64})/[\w-]+/aws4_request)"
    r", *SignedHeaders=(?P<headers>[\w;.-]+), *Signature=(?P<signature>[0-9a-f]{64})",
    re.ASCII,
)
# With the target unsigned, whoever saw a request could replay its body as another action.
_MUST_BE_SIGNED = {"host", "x-amz-target"}
_SKEW = timedelta(minutes=15)


def region_of(request: Request) -> str:
    signed = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    return signed["region"] if signed else "us-east-1"


class Signature:
    """All that can be checked without the body is checked before it is read."""

    def __init__(self, request: Request) -> None:
        self._request = request
        if (authorization := request.headers.get("authorization")) is None:
            raise SqsError(
                "MissingAuthenticationTokenException",
                "The request is not signed. Use a rowq token as the secret access key.",
            )
        if (signed := _AUTHORIZATION.fullmatch(authorization)) is None:
            raise _incomplete("The Authorization header is not a Signature Version 4.")
        self._scope, self._offered = signed["scope"], signed["signature"]
        self._header_names = signed["headers"].split(";")
        self._time = request.headers.get("x-amz-date", "")
        if not _MUST_BE_SIGNED.issubset(self._header_names):
            raise _incomplete("The Host and X-Amz-Target headers must be signed.")
        self._check_time()
        day, _, service, _ = self._scope.split("/")
        if (day, service) != (self._time[:8], "sqs"):
            raise _mismatch("The credential must be scoped to the request's date and to 'sqs'.")

    def signer(self, body: bytes, tokens: Tokens) -> Token:
        digest = hashlib.sha256(self._canonical_request(body)).hexdigest()
        text = "\n".join([_ALGORITHM, self._time, self._scope, digest])
        for token in tokens:
            key = b"AWS4" + token.secret.encode()
            for part in (*self._scope.split("/"), text):
                key = hmac.digest(key, part.encode(), "sha256")
            if hmac.compare_digest(key.hex(), self._offered):
                return token
        raise _mismatch(
            "The request signature we calculated does not match the signature you provided. "
            "The secret access key must be one of this server's tokens."
        )

    def _check_time(self) -> None:
        try:
            signed_at = datetime.strptime(self._time, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        except ValueError:
            raise _incomplete("X-Amz-Date must be a time such as 20260131T120000Z.") from None
        if abs(datetime.now(UTC) - signed_at) > _SKEW:
            raise _mismatch(
                f"Signature expired: {self._time} is over 15 minutes from the server's clock."
            )

    def _canonical_request(self, body: bytes) -> bytes:
        scope, headers = self._request.scope, self._request.headers
        pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
        query = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in pairs)
        lines = [
            scope["method"],
            quote(scope.get("raw_path") or quote(scope["path"])),  # Encoded twice, by the standard.
            "&".join(f"{name}={value}" for name, value in query),
            *(
                f"{name}:{','.join(' '.join(value.split()) for value in headers.getlist(name))}"
                for name in self._header_names
            ),
            "",
            ";".join(self._header_names),
            hashlib.sha256(body).hexdigest(),
        ]
        return "\n".join(lines).encode("latin-1")


def _incomplete(message: str) -> SqsError:
    return SqsError("IncompleteSignatureException", message)


def _mismatch(message: str) -> SqsError:
    return SqsError("InvalidSignatureException", message)
