"""Bytes as text, with every line ending turned into a line feed."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator

from rowq.files.record import refusal

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WESTERN = "windows-1252"
# Nearly any bytes decode as Windows-1252, so look for what Western text does not contain.
_NOT_WESTERN = re.compile(
    rb"""
      [\xc0-\xff]{4}                                                # a word in another script
    | [\x80-\xff]{5} | [\x82\x83\x88\x89\x8b][\x80-\xff]
    | [\xc2\xc3][\x80-\xbf] | \xe2\x80                              # UTF-8 mixed in
    | [a-z][\x8a\x8c\x8e\x9f]                                       # a capital inside a word
    | [A-Za-z][\x81-\x84\x86-\x89\xa1-\xa5\xb3\xb9\xbe\xbf][a-z]    # a symbol inside a word
    # Windows-1250, whose own letters land on Western ones in places where those never stand:
    | \xf8[\xe1\xed] | [\xc8\xe8][aeo\xe1\xed] | [a-z][\xec\xf9][a-z]     # Czech and Slovak
    | [a-z]{3}[\xb3\xb9] | [\xa3\xaf][a-z\xf3]{3} | \xf1[cs] | o\x9c      # Polish
    | i\xe6(?![a-z\xe0-\xff]) | [aeiou]\xba[a-z]                          # Croatian, Romanian
    """,
    re.VERBOSE,
)
_ADVICE = (
    "Name the file's encoding with --encoding, such as windows-1252 (Western), windows-1250 "
    "(Central European), windows-1251 (Cyrillic) or shift_jis."
)


def decode(chunks: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    head = next(chunks, b"")
    decoder = _Decoder(encoding or _evident_encoding(head))
    for chunk in itertools.chain([head], chunks):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:400:2].count(0), head[1:400:2].count(0)
    if max(even, odd) > max(len(head[:400]) // 8, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


class _Decoder:
    """With no encoding, the first byte past ASCII chooses between UTF-8 and Windows-1252."""

    def __init__(self, encoding: str | None) -> None:
        self._use(encoding or "utf-8")
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._may_fall_back = encoding is None
        self._has_fallen_back = False
        self._is_at_start = True
        self._line = 1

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

    def _use(self, encoding: str) -> None:
        self._encoding = encoding
        self._codec = codecs.getincrementaldecoder(encoding)()

    def _characters(self, chunk: bytes, final: bool) -> str:
        if self._has_fallen_back and not chunk.isascii() and (odd := _NOT_WESTERN.search(chunk)):
            line = self._line_after(chunk[: odd.start()])
            raise refusal(line, f"the text is not UTF-8 and does not look Western. {_ADVICE}")
        try:
            text = self._codec.decode(chunk, final)
        except UnicodeDecodeError as error:
            before = error.object[: error.start]
            if self._may_fall_back and before.isascii():
                self._use(_WESTERN)
                self._may_fall_back, self._has_fallen_back = False, True
                return self._characters(error.object, final)
            cause = f"byte 0x{error.object[error.start]:02x} is not valid {self._encoding}."
            raise refusal(self._line_after(before), f"{cause} {_ADVICE}") from None
        except UnicodeError as error:
            raise refusal(self._line, f"{error}. {_ADVICE}") from None
        self._may_fall_back &= text.isascii()
        return text

    def _line_after(self, data: bytes) -> int:
        text = self._newlines.decode(data.decode(self._encoding, "replace"), True)
        return self._line + text.count("\n")
