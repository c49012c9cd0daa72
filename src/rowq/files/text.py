"""Bytes as text, with every line ending turned into a line feed."""

import codecs
import io
import re
from collections.abc import Iterator

from rowq.files.record import Guesses, refusal

# With more legacy encodings to choose from, chardet misreads small Western files.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "windows-1252"),
)
_FIRST_LETTERS = re.compile(rb"[\x80-\xff][^\x00-\x1f]*")
_QUOTED_CHARS = 60
_ADVICE = (
    "Name the file's encoding with --encoding, such as windows-1252 (Western), windows-1250 "
    "(Central European), windows-1254 (Turkish), windows-1251 (Cyrillic) or shift_jis."
)


def decode(chunks: Iterator[bytes], encoding: str | None, guesses: Guesses) -> Iterator[str]:
    """If no encoding is named, the first text that is not plain ASCII decides it."""
    decoder = _Decoder(encoding or "utf-8")
    for chunk in chunks:
        if encoding is None and (not chunk.isascii() or b"\x00" in chunk):
            chunk += next(chunks, b"")  # The chunk may have ended inside a letter.
            encoding = guesses.encoding = _detect(chunk)
            decoder.use(encoding)
            if not encoding.startswith("utf"):
                guesses.notice = _notice(encoding, chunk.decode(encoding, "replace"))
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _detect(data: bytes) -> str:
    import chardet

    # One line is enough to tell UTF-8, and a damaged byte further on is then refused instead of
    # changing how all the rest is read. UTF-16 and UTF-32 are told by their pattern of NULs.
    if b"\x00" not in data and (letters := _FIRST_LETTERS.search(data)):
        data = letters[0] + b"\n"
    found = chardet.detect(data, include_encodings=_CANDIDATES)["encoding"]
    return (found or "utf-8").lower().removesuffix("-sig")


def _notice(encoding: str, text: str) -> str:
    line = next((line for line in re.split("[\r\n]", text) if not line.isascii()), "")
    first = next((at for at, letter in enumerate(line) if not letter.isascii()), 0)
    quoted = line[max(first - _QUOTED_CHARS, 0) : first + _QUOTED_CHARS]
    return (
        f"The text is not Unicode, and was read as {encoding}: {quoted!r}. "
        f"Are those the right letters? {_ADVICE}"
    )


class _Decoder:
    """Counts lines, so that a refusal can name one."""

    def __init__(self, encoding: str) -> None:
        self.use(encoding)
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._is_at_start = True
        self._line = 1

    def use(self, encoding: str) -> None:
        self._encoding = encoding
        self._codec = codecs.getincrementaldecoder(encoding)()

    def decode(self, chunk: bytes, *, final: bool = False) -> str:
        text = self._newlines.decode(self._characters(chunk, final), final)
        if self._is_at_start and text:
            text = text.lstrip("\ufeff")
            self._is_at_start = False
        if (nul := text.find("\x00")) >= 0:
            raise refusal(
                self._line + text.count("\n", 0, nul),
                "found a NUL character, which a message cannot hold. "
                "If the file is UTF-16, pass --encoding utf-16-le.",
            )
        self._line += text.count("\n")
        return text

    def _characters(self, chunk: bytes, final: bool) -> str:
        try:
            return self._codec.decode(chunk, final)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self._encoding, "replace")
            line = self._line + self._newlines.decode(before, True).count("\n")
            cause = f"byte 0x{error.object[error.start]:02x} is not valid {self._encoding}."
            raise refusal(line, f"{cause} {_ADVICE}") from None
        except UnicodeError as error:
            raise refusal(self._line, f"{error}. {_ADVICE}") from None
