"""A path or a stream, as chunks of uncompressed bytes."""

import contextlib
import gzip
import os
import zlib
from collections.abc import Callable, Generator
from typing import IO

from rowq.model.errors import InvalidInput

Source = str | os.PathLike[str] | IO[bytes]
Progress = Callable[[int], object]

CHUNK_BYTES = 64 * 1024

PARQUET = b"PAR1\x15"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"
_OTHER_KINDS = {
    PARQUET: "Parquet. Send it with `rowq pipeline load`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"BZh91AY": "compressed with bzip2. Unpack it first",
    b"%PDF-": "a PDF. Export the data as CSV or JSON",
}


def read_bytes(source: Source, on_progress: Progress | None) -> Generator[bytes, None, None]:
    try:
        with _opened(source) as stream:
            counted = _Counted(stream, on_progress)
            plain = gzip.GzipFile(fileobj=counted) if is_compressed(counted.head) else counted
            chunk = plain.read(CHUNK_BYTES)
            _refuse_other_kinds(chunk)
            while chunk:
                yield chunk
                chunk = plain.read(CHUNK_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"The gzip file is damaged or cut short: {error}.") from None
    except OSError as error:
        name = error.filename or "the file"
        raise InvalidInput(f"Cannot read {name!r}: {error.strerror or error}.") from None


def is_compressed(head: bytes) -> bool:
    return head.startswith(_GZIP)


def _opened(source: Source) -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(source, str | os.PathLike):
        return open(source, "rb")
    return contextlib.nullcontext(source)


def _refuse_other_kinds(head: bytes) -> None:
    for signature, description in _OTHER_KINDS.items():
        if head.startswith(signature):
            raise InvalidInput(f"The file is not CSV or JSON: it is {description}.")
    if head[257:263] in (b"ustar\x00", b"ustar "):
        raise InvalidInput("The file is not CSV or JSON: it is a tar archive. Unpack it first.")


class _Counted:
    """Reports progress, and shows the first bytes of a stream that cannot be rewound."""

    def __init__(self, stream: IO[bytes], on_progress: Progress | None) -> None:
        self._stream = stream
        self._on_progress = on_progress
        self._total = 0
        self.head = b""
        while len(self.head) < CHUNK_BYTES and (more := self._fetch(CHUNK_BYTES - len(self.head))):
            self.head += more
        self._has_ended = len(self.head) < CHUNK_BYTES

    def read(self, size: int, /) -> bytes:
        if self.head or self._has_ended:
            data, self.head = self.head[:size], self.head[size:]
            return data
        return self._fetch(size)

    def seek(self, offset: int, /) -> int:
        raise NotImplementedError("gzip asks for this method, and calls it only to rewind")

    def _fetch(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._total += len(data)
        if data and self._on_progress:
            self._on_progress(self._total)
        return data
