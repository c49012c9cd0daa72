import io

import pytest

from rowq.files import ReadOptions, read_records
from rowq.model.errors import InvalidInput


def records(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return list(read_records(io.BytesIO(data), ReadOptions(**options)))


def payloads(content, **options):
    return [record.payload for record in records(content, **options)]


def refusal(content, **options):
    with pytest.raises(InvalidInput) as caught:
        records(content, **options)
    return str(caught.value)
