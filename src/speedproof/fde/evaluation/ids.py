r"""Ids in TREC's files, where whitespace separates the columns.

The id "my notes.txt" is written as `my\x20notes.txt`. The more usual `%20` won't do: many ids are URLs that contain it
already, and those must stay as they are to match their judgements in other programs.
"""

import numbers
import re

from speedproof.errors import InputError

# Whitespace, control characters, the byte-order mark, and the surrogates that stand for undecodable bytes in a file's
# name. Also a backslash that would be mistaken for the start of an escape.
_ESCAPE_BODY = r"(x[0-9a-f]{2}|u[0-9a-f]{4})"
_UNSAFE = re.compile(rf"[\s\x00-\x1f\ufeff\ud800-\udfff]|\\(?={_ESCAPE_BODY})")
_ESCAPE = re.compile(rf"\\{_ESCAPE_BODY}")


def require_id(value: object, where: str) -> str:
    """Return an id as text, so that the integer 7 and the text "7" are the same id."""
    if isinstance(value, str) and value:
        return str(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return str(value)
    raise InputError(f"{where}: {value!r:.60} is not an id; give an integer, or text that isn't empty.")


def escape_id(item_id: str) -> str:
    r"""Return `item_id` as one word that `unescape_id` turns back.

    Examples
    --------
    >>> print(escape_id("my notes.txt"), escape_id("http://example.org/a%20b"))
    my\x20notes.txt http://example.org/a%20b
    """
    return _UNSAFE.sub(_escape_character, item_id)


def unescape_id(word: str) -> str:
    """Return the id that `word` spells."""
    if "\\" not in word:
        return word
    return _ESCAPE.sub(_unescape_character, word)


def _escape_character(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 256:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}"


def _unescape_character(match: re.Match[str]) -> str:
    character = chr(int(match[1][1:], 16))
    if character == "\\" or _UNSAFE.match(character):
        return character
    # We never write this escape, so it is part of another program's id, such as the Windows path "bin\x64".
    return match[0]
