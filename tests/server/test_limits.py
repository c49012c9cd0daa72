import json

import pytest

from rowq.model import payload
from rowq.server.service import MAX_BODY_BYTES
from tests.server.serving import begin, finish

pytestmark = pytest.mark.databases("sqlite")
SEND = "/v1/queues/jobs/messages"


def test_bad_input_gets_a_problem_that_names_the_cause(http, queue):
    for path, body, cause in [
        (SEND, b"", "payload"),
        (SEND, b"{", "not JSON"),
        (SEND, b'{"payload": "\xff"}', "payload"),
        (SEND, b'{"payload": NaN}', "not JSON"),
        (SEND, b'{"payload": 1e999}', "payload"),
        (SEND, b'{"payload": "\\u0000"}', "NUL"),
        (SEND, b'{"payload": "\\ud800"}', "JSON"),
        (SEND, b'{"payload": %s}' % (b"9" * 5000), "payload"),
        (SEND, b'{"payload": %s%s}' % (b"[" * 40, b"]" * 40), "31 levels"),
        (SEND, b'{"payload": %s}' % (b"[" * 1_000_000), "nested"),
        (SEND, b'{"payload": 1, "dealy": 5}', "dealy"),
        (SEND, b'{"payload": 1, "delay": "soon"}', "delay"),
        (SEND, b'{"payload": 1, "at": "2030-01-01T00:00:00"}', "timezone"),
        (SEND, b'{"payload": "!", "encoding": "bytes"}', "base64"),
        (SEND, json.dumps([{"payload": 1}] * 1001), "1000"),
        (f"/v1/queues/{'q' * 129}/messages", b'{"payload": 1}', "128 bytes"),
        ("/v1/queues/%00/messages", b'{"payload": 1}', "NUL"),
        ("/v1/queues/%FF/messages", b'{"payload": 1}', "cannot be stored"),
        ("/v1/queues/jobs/receive", b'{"limit": 0}', "limit"),
        ("/v1/queues/jobs/receive", b'{"lease": 0}', "lease"),
        ("/v1/queues/jobs/receive", b'{"wait": "1h"}', "300 seconds"),
        ("/v1/queues/jobs/receive", b'{"where": {"n": {"$like": 1}}}', "$like"),
        ("/v1/receipts/nonsense/ack", b"", "not a receipt"),
        ("/v1/receipts/nonsense/renew", b'{"lease": -1}', "lease"),
        ("/v1/receipts/ack", b'[{"receipt": "a"}, {"receipt": "a"}]', "twice"),
        (f"{SEND}?state=deceased", None, "deceased"),
        (f"{SEND}?state=dead&state=done", None, "repeated"),
        (f"{SEND}?where=n>1", None, "JSON object"),
        (f"{SEND}?after=x", None, "next"),
        (f"/v1/messages/{2**63}", None, "64-bit"),
    ]:
        answer = http.request("GET" if body is None else "POST", path, content=body)
        assert answer.headers["content-type"] == "application/problem+json", (path, cause)
        assert answer.json()["code"] == "invalid_input", answer.text
        assert cause in answer.json()["detail"]
    assert queue.find().count() == 0


def test_what_is_not_there_is_a_problem_too(http):
    for path, status in [("/v1/messages/7", 404), ("/v2", 404), ("/v1/queues/jobs/receive", 405)]:
        answer = http.get(path)
        assert answer.status_code == answer.json()["status"] == status


def test_the_largest_payload_fits_however_it_is_escaped(http, queue):
    largest = "é" * (2**19 - 1)
    http.post(SEND, content=json.dumps({"payload": largest})).raise_for_status()
    assert [message.payload for message in queue.find()] == [largest]
    refused = http.post(SEND, json={"payload": largest + "x"})
    assert (refused.status_code, refused.json()["code"]) == (413, "too_large")
    assert http.post(SEND, content=json.dumps({"payload": largest + "x"})).status_code == 413
    http.post(SEND, content=b'{"payload": [%s1]}' % (b" " * 2**21)).raise_for_status()


def test_a_payload_is_walked_once_and_an_oversized_one_never(http, monkeypatch):
    walked = []
    monkeypatch.setattr(payload, "check_value", lambda value, _: walked.append(value))
    http.post(SEND, json={"payload": [[], []]}).raise_for_status()
    oversized = b'{"payload": [%s"%s"]}' % (b"[]," * 400_000, b"\\n" * 300_000)
    assert http.post(SEND, content=oversized).status_code == 413
    assert walked == [[[], []]]


@pytest.mark.parametrize("path", [SEND, "/login"])
def test_a_body_declared_too_large_is_refused_before_it_is_sent(serve, path):
    with begin(serve(), path, headers=f"Content-Length: {10**12}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_an_endless_body_is_refused_at_the_limit(serve):
    connection = begin(serve(), SEND, headers="Transfer-Encoding: chunked")
    for _ in range(MAX_BODY_BYTES // 0x10000 + 1):
        connection.sendall(b"10000\r\n" + b" " * 0x10000 + b"\r\n")
    status, problem = finish(connection)
    assert (status, problem["code"]) == (413, "too_large")


@pytest.mark.slow
def test_endless_headers_are_refused_in_bounded_memory(rowq_serve):
    with begin(rowq_serve().url, SEND, headers="Content-Length: 0") as connection:
        connection.recv(4096)
        with pytest.raises(ConnectionError):
            connection.sendall(b"GET / HTTP/1.1\r\nX-Long: ")
            for _ in range(64):
                connection.sendall(b"x" * 2**20)
