import pytest

from rowq.model.error_text import MAX_GROUP_CHARS, error_group, fixed_parts

GROUPS = {
    "TimeoutError: order 4711 took 30.2 s": "TimeoutError: order * took * s",
    "Lost 550e8400-e29b-41d4-a716-446655440000 at 2024-01-31T10:00:00+01:00": "Lost * at *",
    "ValueError: no user 'alice' (ann@example.com)": "ValueError: no user * (*)",
    "KeyError: 'customer'": "KeyError: 'customer'",
    "KeyError: 'order-17'": "KeyError: *",
    "S3Error: HTTP 503 for https://s3.test/a/b": "S3Error: HTTP 503 for *",
    "Fail: HTTP 404 for https://api.test/users/ann": "Fail: HTTP 404 for https://api.test/*",
    "OSError: [Errno 111] refused by 10.0.0.7:5432": "OSError: [Errno 111] refused by *",
    "Fail: can't refund id=-3, it isn't paid": "Fail: can't refund id=*, it isn't paid",
    "Fail: missing [1, -2, 3] in deadbeefcafe": "Fail: missing [*] in *",
    "A17: no stock": "*: no stock",
    "DataError: too long\n[parameters: ('ann',)]": "DataError: too long",
    "Zahlung für Müller fehlgeschlagen": "Zahlung für Müller fehlgeschlagen",
    " ": "*",
}


@pytest.mark.parametrize(("error", "group"), GROUPS.items())
def test_a_group_hides_particulars_and_keeps_what_names_the_fault(error, group):
    assert error_group(error) == group
    assert all(part in error for part in fixed_parts(group))


def test_a_long_error_has_a_short_group():
    assert len(error_group("Fail: " + "word " * 400)) == MAX_GROUP_CHARS
