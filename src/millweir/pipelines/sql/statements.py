"""Cuts SQL at the semicolons that are outside of texts, names and comments."""

import re

_PIECE = re.compile(
    r"""
    (?P<comment> --[^\n]* | /\*.*?\*/ )
    | [rR]'[^']*' | [rR]"[^"]*" | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*`
    | (?: /\* | ['"`] ).*  # not closed yet
    | \w+ | ;
    """,
    re.VERBOSE | re.DOTALL,
)


def split_statements(text: str) -> tuple[list[str], str]:
    """Those that have ended, and the start of the next. Comments alone are neither."""
    ends = [each.start() for each in _PIECE.finditer(text) if each[0] == ";"]
    bounds = zip([0, *(end + 1 for end in ends)], [*ends, len(text)], strict=True)
    *ended, rest = (text[start:end] for start, end in bounds)
    statements = [each.strip() for each in ended if without_comments(each).strip()]
    return statements, rest if without_comments(rest).strip() else ""


def without_comments(text: str) -> str:
    return _PIECE.sub(lambda each: " " if each["comment"] else each[0], text)
