"""The words, numbers, strings and signs of `.proto` text, with their lines."""

from __future__ import annotations

import re
from typing import NoReturn

from millweir.schemas.schema import InvalidSchema

MAX_DEPTH = 32
"""Of messages in messages, and of an option's value."""
MAX_NAME_LENGTH = 500

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*|/\*.*?\*/|\ufeff)
    |(?P<word>[A-Za-z_]\w*)
    |(?P<number>\.?\d(?:[eE][+-]\d|[\w.])*)
    |(?P<string>"(?:[^"\\\n]|\\[^\n])*+"|'(?:[^'\\\n]|\\[^\n])*+')
    |(?P<unclosed>/\*|["'])
    |(?P<sign>.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16})|(0[0-7]{0,22})|([1-9]\d{0,19})")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u(\w{4})|U(\w{8})|(.))")
_ESCAPED = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))


class Tokens:
    """`text` is the next token, and is empty at the end."""

    def __init__(self, source: str) -> None:
        self._matches = _TOKEN.finditer(source)
        self.kind = self.text = ""
        self.line = self._next_line = 1
        self.take()

    def take(self) -> str:
        taken, self.kind, self.text = self.text, "end", ""
        for match in self._matches:
            if match.lastgroup == "space":
                self._next_line += match[0].count("\n")
                continue
            self.kind, self.text, self.line = str(match.lastgroup), match[0], self._next_line
            if self.kind == "unclosed":
                self.fail(f"{self.text} is never closed")
            break
        return taken

    def fail(self, cause: str) -> NoReturn:
        raise InvalidSchema(f"line {self.line}: {cause}")

    def missing(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, but found {repr(self.text[:40]) if self.text else 'the end'}")

    def accept(self, text: str) -> bool:
        return self.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.missing(repr(text))

    def word(self) -> str:
        if self.kind != "word" or len(self.text) > MAX_NAME_LENGTH:
            self.missing("a name")
        return self.take()

    def dotted(self, start: str = "") -> str:
        """Such as `.shop.Order`. `start` is its first word, if that was taken already."""
        name = start or "." * self.accept(".") + self.word()
        while self.accept("."):
            name += "." + self.word()
            if len(name) > MAX_NAME_LENGTH:
                self.fail(f"a name is longer than {MAX_NAME_LENGTH} characters")
        return name

    def integer(self, least: int, most: int) -> int:
        sign = -1 if self.accept("-") else 1
        if not (match := _INTEGER.fullmatch(self.text)):
            self.missing("a whole number")
        number = sign * int(self.text, 16 if match[1] else 8 if match[2] else 10)
        if not least <= number <= most:
            self.fail(f"{number} is not between {least} and {most}")
        self.take()
        return number

    def real(self) -> float:
        sign = -1.0 if self.accept("-") else 1.0
        if _INTEGER.fullmatch(self.text):
            return sign * self.integer(0, 10**20)
        try:
            number = float(self.text)
        except ValueError:
            self.missing("a number")
        self.take()
        return sign * number

    def binary(self) -> bytes:
        """Strings that follow each other are one."""
        if self.kind != "string":
            self.missing("a string in quotes")
        pieces = []
        while self.kind == "string":
            try:
                pieces.append(unescaped(self.text[1:-1]))
            except (ValueError, KeyError, OverflowError):
                self.fail("a string has an escape that Protobuf lacks")
            self.take()
        return b"".join(pieces)

    def string(self) -> str:
        try:
            return self.binary().decode()
        except UnicodeDecodeError:
            self.fail("a string is not UTF-8")

    def constant(self) -> str:
        """An option's value, in Protobuf's text format."""
        if self.kind == "string":
            return quoted(self.binary())
        pieces, depth = [], 0
        while True:
            depth += (self.text in ("{", "<")) - (self.text in ("}", ">"))
            if self.kind == "end" or depth < 0 or (self.kind == "sign" and self.text == "#"):
                self.missing("the option's value")
            if depth > MAX_DEPTH:
                self.fail(f"an option's value is nested more than {MAX_DEPTH} deep")
            piece = self.take()
            pieces.append(piece if piece == "-" else f"{piece} ")
            if depth == 0 and piece != "-":
                return "".join(pieces)


def unescaped(text: str) -> bytes:
    def replace(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, short, long, letter = match.groups()
        if letter:
            return bytes([_ESCAPED[letter[0]]])
        if short or long:
            return chr(int(short or long, 16)).encode()
        return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])

    return _ESCAPE.sub(replace, text.encode())


def quoted(value: str | bytes) -> str:
    return f'"{escaped(value)}"'


def escaped(value: str | bytes) -> str:
    """Text keeps its letters; bytes beyond ASCII become octal."""
    unsafe = r'[\x00-\x1f\x7f"\\]' if isinstance(value, str) else r'[^ -~]|["\\]'
    text = value if isinstance(value, str) else value.decode("latin-1")
    short = {"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "\\": r"\\"}
    return re.sub(unsafe, lambda match: short.get(match[0]) or f"\\{ord(match[0]):03o}", text)
