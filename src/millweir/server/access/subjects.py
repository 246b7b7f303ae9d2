"""Principal mapping: from a certificate's subject to a user, by `ssl.principal.mapping.rules`."""

from __future__ import annotations

import re
from typing import NamedTuple

from millweir.failure import MillweirError
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.security import SSL_PRINCIPAL_MAPPING_RULES

_PART = r"((?:\\.|[^\\/])*)"
_RULE = re.compile(rf"\s*(?:DEFAULT|RULE:{_PART}/{_PART}/([LU]?))\s*(?:,\s*|$)")
_REFERENCE = re.compile(r"\\(.)|\$(\d)")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str
    case: str


class SubjectRules:
    def __init__(self, settings: Settings) -> None:
        text = settings[SSL_PRINCIPAL_MAPPING_RULES] or "DEFAULT"
        self._rules: list[_Rule] = []
        position = 0
        while position < len(text):
            match = _RULE.match(text, position)
            if match is None:
                raise _invalid(f"{text[position:]!r} is neither DEFAULT nor RULE:PATTERN/NAME/")
            self._rules.append(_parse(match))
            position = match.end()

    def user_of(self, subject: str) -> str | None:
        """By the first rule that matches the whole subject. None if none does."""
        for rule in self._rules:
            if match := rule.pattern.fullmatch(subject):
                name = _expand(rule.replacement, match)
                return {"L": name.lower(), "U": name.upper()}.get(rule.case, name) or None
        return None


def _parse(match: re.Match[str]) -> _Rule:
    if match[1] is None:
        return _Rule(re.compile(".*", re.DOTALL), "$0", "")
    try:
        rule = _Rule(re.compile(match[1]), match[2], match[3])
    except re.error as error:
        raise _invalid(f"{match[1]!r} is no regular expression ({error})") from None
    for _, group in _REFERENCE.findall(rule.replacement):
        if group and int(group) > rule.pattern.groups:
            raise _invalid(f"{match[1]!r} has no group ${group}")
    return rule


def _expand(replacement: str, match: re.Match[str]) -> str:
    return _REFERENCE.sub(lambda part: part[1] or match[int(part[2])] or "", replacement)


def _invalid(problem: str) -> MillweirError:
    return MillweirError(f"{SSL_PRINCIPAL_MAPPING_RULES.name} is wrong: {problem}")
