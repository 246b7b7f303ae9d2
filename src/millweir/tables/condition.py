"""The SQL condition of `replaceWhere`: which rows meet it, and which files may hold such rows.

As in Spark, a row meets a condition only where that is true and not null, and NaN is the greatest
float.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.tables.data_files import Bounds

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

Outcomes = set[bool | None]


@dataclass(frozen=True)
class Comparison:
    column: str
    operator: str
    """One of `OPERATORS`."""
    value: pa.Scalar
    """Of the column's type, and not null."""


@dataclass(frozen=True)
class In:
    column: str
    values: pa.Array
    """Likewise."""


@dataclass(frozen=True)
class IsNull:
    column: str


@dataclass(frozen=True)
class Not:
    term: "Term"


@dataclass(frozen=True)
class And:
    terms: tuple["Term", ...]


@dataclass(frozen=True)
class Or:
    terms: tuple["Term", ...]


Term = Comparison | In | IsNull | Not | And | Or


@dataclass(frozen=True)
class Condition:
    text: str
    tree: Term

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(_columns(self.tree)))

    @property
    def expression(self) -> pc.Expression:
        """Never null, so `~expression` gives exactly the rows that stay."""
        return pc.coalesce(_expression(self.tree), pc.scalar(False))

    def may_match(self, file: Mapping[str, Bounds]) -> bool:
        """False only if no row does. Nothing is assumed of a column that is not given."""
        return True in _outcomes(self.tree, file)

    def must_match(self, file: Mapping[str, Bounds]) -> bool:
        """True only if every row does."""
        return _outcomes(self.tree, file) <= {True}

    def require(self, rows: pa.RecordBatch | pa.Table) -> None:
        """A new row outside the condition would be there twice once the write is repeated."""
        if len(outside := pa.table(rows.select(self.columns)).filter(~self.expression)):
            values = ", ".join(f"{name} = {outside[name][0]}" for name in self.columns)
            raise MillweirError(
                f"a row with {values} does not meet replaceWhere ({self.text}); nothing was"
                " written. Filter such rows out, or widen the condition"
            )


def _columns(term: Term) -> Iterator[str]:
    match term:
        case Not(inner):
            yield from _columns(inner)
        case And(terms) | Or(terms):
            for each in terms:
                yield from _columns(each)
        case _:
            yield term.column


def _expression(term: Term) -> pc.Expression:
    match term:
        case Comparison(column, symbol, value):
            compared = OPERATORS[symbol](pc.field(column), value)
            if pa.types.is_floating(value.type) and symbol in (">", ">="):
                return compared | pc.field(column).is_nan()
            return compared
        case In(column, values):
            null = pa.scalar(None, pa.bool_())
            return pc.if_else(pc.field(column).is_null(), null, pc.field(column).isin(values))
        case IsNull(column):
            return pc.field(column).is_null()
        case Not(inner):
            return ~_expression(inner)
        case And(terms):
            return reduce(operator.and_, map(_expression, terms))
        case Or(terms):
            return reduce(operator.or_, map(_expression, terms))


def _outcomes(term: Term, file: Mapping[str, Bounds]) -> Outcomes:
    """All that the term could be for a row of the file, and perhaps more."""
    match term:
        case Not(inner):
            return {None if each is None else not each for each in _outcomes(inner, file)}
        case And(terms) | Or(terms):
            decisive = isinstance(term, Or)
            found: Outcomes = {not decisive}
            for more in (_outcomes(each, file) for each in terms):
                pairs = [(one, other) for one in found for other in more]
                found = {
                    decisive if decisive in pair else None if None in pair else not decisive
                    for pair in pairs
                }
            return found
    bounds = file.get(term.column, Bounds())
    of_nulls: Outcomes = {True if isinstance(term, IsNull) else None}
    of_values: Outcomes = {False}
    if isinstance(term, Comparison):
        of_values = _compared(bounds, term.operator, term.value)
    elif isinstance(term, In):
        each_value = [_compared(bounds, "=", value) for value in term.values]
        of_values = {True} if {True} in each_value else set().union(*each_value)
    return (set() if bounds.has_nulls is False else of_nulls) | (
        set() if bounds.has_values is False else of_values
    )


def _compared(bounds: Bounds, symbol: str, scalar: pa.Scalar) -> Outcomes:
    least, greatest = bounds.least, bounds.greatest
    if least is None or greatest is None or least != least or greatest != greatest:
        return {True, False}
    try:
        value = scalar.as_py()
        found: Outcomes = {bool(OPERATORS[symbol](end, value)) for end in (least, greatest)}
        if symbol == "=" and least < value < greatest:
            found.add(True)
    except (TypeError, ValueError):  # bounds of another type, or nanoseconds
        return {True, False}
    if pa.types.is_floating(scalar.type):
        found.add(symbol in (">", ">="))  # for NaN, which bounds leave out
    return found
