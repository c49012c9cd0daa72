"""A path or a stream, as chunks of uncompressed bytes, and those as text."""

import codecs
import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import IO

from rowq.files.record import refusal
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
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 936, 949, 950)),
)
_WESTERN = "windows-1252"
_QUOTED_CHARS = 40
_ADVICE = (
    "If only this line is damaged, correct it. If the file has another encoding, name that with "
    "--encoding, such as windows-1252 (Western), windows-1250 (Central European), windows-1254 "
    "(Turkish), windows-1251 (Cyrillic) or shift_jis."
)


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


def encoding_of(head: bytes) -> str:
    """Unicode or Windows-1252. The other code pages are too alike for a guess to be trusted."""
    import chardet

    answer = chardet.detect(
        head, max_bytes=len(head) or 1, include_encodings=_CANDIDATES, compat_names=False
    )
    found = (answer["encoding"] or "ascii").replace("cp125", "windows-125")
    if found.startswith(("ascii", "utf")):
        return found.replace("ascii", "utf-8")
    # The pages share many letters, so another page's name may stand for the very same text.
    texts = (with_line_feeds(head.decode(name, "replace")) for name in (found, _WESTERN))
    readings = (text.split("\n") for text in texts)
    for number, (line, western) in enumerate(zip(*readings, strict=False), 1):
        if line != western:
            raise refusal(
                number,
                f"the text is not Unicode. Pass --encoding {found} if it should read "
                f"{_excerpt(line)}, or --encoding {_WESTERN} for {_excerpt(western)}.",
            )
    return _WESTERN


def _excerpt(line: str) -> str:
    first = next((at for at, letter in enumerate(line) if not letter.isascii()), 0)
    return repr(line[max(first - _QUOTED_CHARS, 0) : first + _QUOTED_CHARS])


def decode(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """No chunk of the text ends between a carriage return and its line feed."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), False)
    line, is_at_start, chunk = 1, True, b"?"
    while chunk:
        chunk = next(chunks, b"")
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            line += _line_ends(error.object[: error.start].decode(encoding, "replace"))
            cause = f"byte 0x{error.object[error.start]:02x} is not valid {encoding}."
            raise refusal(line, f"{cause} {_ADVICE}") from None
        except UnicodeError as error:
            raise refusal(line, f"{error}. {_ADVICE}") from None
        if is_at_start and text:
            text, is_at_start = text.lstrip("\ufeff"), False
        if (nul := text.find("\x00")) >= 0:
            raise refusal(
                line + _line_ends(text[:nul]),
                "found a NUL character, which a message cannot hold. "
                "If the file is UTF-16, pass --encoding utf-16-le.",
            )
        line += _line_ends(text)
        yield text


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _line_ends(text: str) -> int:
    return with_line_feeds(text).count("\n")
