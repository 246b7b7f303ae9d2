"""A query's text without what does not change its meaning, to name its checkpoint by.

Checkpoints are found by this, so it must never give another result for the same text.
"""

import re

_TOKEN = re.compile(
    r"""
    (?P<comment> --[^\n]* | /\*(?!\+).*?\*/ )
    | (?P<text> [rR]'[^']*' | [rR]"[^"]*" | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" )
    | `(?P<quoted> (?:[^`]|``)* )`
    | (?P<word> \w+ )
    | <=> | <> | [!=<>]= | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_SAME = {"<>": "!=", "==": "="}
_OPTIONAL = frozenset({"as", "inner", "outer", "asc", ";"})
_ENDS_FROM = frozenset({"select", "where", "group", "having", "order", "window", "lateral"})


def meaning(query: str) -> str:
    """Spacing, comments, quotes, optional words and case are gone, but for texts and topics."""
    tokens: list[str] = []
    is_in_from, before = [False], ""  # the first for each open parenthesis
    for found in _TOKEN.finditer(query):
        plain = _SAME.get(found[0], found[0].lower())
        if found["comment"] or plain in _OPTIONAL:
            continue
        if name := found["quoted"] or found["word"]:
            is_topic = before in ("from", "join") or (before == "," and is_in_from[-1])
            tokens.append(f"`{name if is_topic else name.lower()}`")
        elif text := found["text"]:
            tokens.append(
                text.replace('"', "'") if text.count('"') == 2 and "'" not in text else text
            )
        else:
            tokens.append(plain)
        if plain == "(":
            is_in_from.append(False)
        elif plain == ")" and len(is_in_from) > 1:
            is_in_from.pop()
        elif plain == "from" or plain in _ENDS_FROM:
            is_in_from[-1] = plain == "from"
        before = plain
    return " ".join(tokens)
