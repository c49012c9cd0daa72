"""Bytes as text, with their line endings as they are."""

import codecs
import io
import re
from collections.abc import Iterator

from rowq.files.record import refusal

LINE_END = re.compile(r"\r\n?|\n")

_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 936, 949, 950)),
)
_WESTERN = "windows-1252"
_QUOTED_CHARS = 40
_ADVICE = (
    "Name the file's encoding with --encoding, such as windows-1252 (Western), windows-1250 "
    "(Central European), windows-1254 (Turkish), windows-1251 (Cyrillic) or shift_jis."
)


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
    readings = (LINE_END.split(head.decode(name, "replace")) for name in (found, _WESTERN))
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
