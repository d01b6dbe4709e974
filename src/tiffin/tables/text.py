"""Decode text files, and split them into rows of cells."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from tiffin.errors import TiffinError, check_encoding
from tiffin.progress import logger

SEPARATORS = (",", ";", "\t", "|")
NO_SEPARATOR = "\x1f"
# Nearly any bytes are valid Windows-1252. Other code pages show as characters or sequences that Western
# European text doesn't have.
_NOT_WESTERN = re.compile(
    r"""[ƒ„†‡ˆ‰‹›˜ŠšŽžŸ¤¥¦¨¬¯¸¹³¶÷ÐðÝýÞþ] | [À-ÖØ-ÿ]{3} | [^\0-\x7f\xa0]{4} | [ÂÃ][^\0-\x7f]
    | (?<![0-9A-Za-z\x80-\uffff]) [^\0-\x7f\xa0]{2,3} (?![0-9A-Za-z\x80-\uffff])
    | [a-z][¡¿ºª£¼¾][a-z] | ¿[a-z] | [ìò][a-z]{2} | õ(?!e) | ã(?![oesi]|\b) | œ(?![uin]) | è[aáeiíou]
    | ñ(?![aáeéiíoóuú]) | ù[a-z] | [iz]ê(?!n) | [bdfgptvz]ã\b | iæ | æev | ø[áí]""",
    re.VERBOSE,
)
_QUOTED_HEADER = re.compile(rb'"[^"\n]*"(?:(?P<separator>[,;\t| ])"[^"\n]*")+\r?\n')

Row = tuple[int, list[str]]
"""A line number, from 1, and the cells on that line."""


def read_text(path: Path, encoding: str | None = None) -> str:
    """Decode a text file.

    Args:
        path: The file.
        encoding: The encoding of a file that is neither UTF-8 nor marked by a byte order mark. By default
            Windows-1252, which is accepted only for Western European text.

    Raises:
        TiffinError: If the file is binary, or its encoding is ambiguous or is not `encoding`.
    """
    from bs4.dammit import UnicodeDammit  # Slow to import, and commands that only write tables don't need it.

    codec = check_encoding(encoding or "cp1252")
    content = path.read_bytes()
    if content in (b"", codecs.BOM_UTF8):  # The library logs an empty result as a failure.
        return ""
    # Latin-1 accepts any bytes, so the library never guesses or substitutes; that result is rejected below.
    candidates = [codec if codec.startswith("utf") else "utf-8", codec, "latin-1"]
    decoded = UnicodeDammit(content, user_encodings=candidates)
    text, used_codec = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if "\0" in text:
        raise TiffinError(f"{path} isn't text in a known encoding; save it as UTF-8 CSV, or pass --encoding.")
    if not used_codec.startswith("utf"):
        if encoding and used_codec != codec:
            raise TiffinError(f"{path} isn't {encoding} text; pass another --encoding.")
        if not encoding and (used_codec != codec or _NOT_WESTERN.search(text)):
            raise TiffinError(
                f"{path} isn't UTF-8, and its bytes don't identify a code page; save it as UTF-8, or pass "
                "--encoding, such as cp1250, cp1251, cp1252, cp932 or gbk."
            )
        if not encoding and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)):
            logger.warning(f"{path} was decoded as Windows-1252; if {word[0]!r} is wrong, pass --encoding.")
    return text.lstrip("\ufeff").rstrip("\x1a")


def convert_r_dialect(content: bytes) -> tuple[bytes, str | None]:
    """Return the output of R's `write.table` as standard CSV, and " " if that is its separator.

    R escapes a quotation mark with a backslash, and writes no header cell above its row names.
    """
    header = _QUOTED_HEADER.match(content)
    if not header:
        return content, None
    separator = header["separator"]
    if re.search(rb'\\"(?![,;\t|\r\n"]|$)', content):
        content = content.replace(b'\\"', b'""')
    if re.match(rb'"\d+"', content[header.end() : header.end() + 20]):
        lines = (line.decode(errors="ignore") for line in content[:100_000].splitlines()[:2])
        names, *rows = csv.reader(lines, delimiter=separator.decode())
        if rows and len(rows[0]) == len(names) + 1:
            content = b'""' + separator + content
    return content, " " if separator == b" " else None


def split_rows(path: Path, content: bytes, separator: str, strict: bool = True) -> Iterator[Row]:
    """Parse the UTF-8 `content` of `path`. With `strict`, a stray quotation mark raises TiffinError."""
    # A StringIO would take four bytes per character.
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    if separator == NO_SEPARATOR and any(map(_has_literal_quotes, content.splitlines())):
        yield from ((number, [line]) for number, line in enumerate(lines, 1))
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise TiffinError(
            f"{path}, line {line}: a cell has a stray quotation mark or is too long ({error}); fix it."
        ) from None


def _has_literal_quotes(line: bytes) -> bool:
    """Return whether a line of a one-column file was typed by hand, with quotation marks in its text."""
    text = line.strip()
    return text.startswith(b'"') and text.count(b'"') % 2 == 0 and not text.endswith(b'"')
