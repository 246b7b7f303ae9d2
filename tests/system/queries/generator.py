"""Queries in the SQL that Spark and DuckDB share, and which of them `--follow` has to refuse.

`orders` and `payments` are keyed by `id`, and `couriers` by `name`.
"""

from dataclasses import dataclass

_JOINED = "SELECT o.id, {group} AS grp, o.amount, o.seq FROM {orders} o"
SOURCES = {
    "stream": "SELECT id, grp, amount, seq FROM {orders}",
    "lookup": _JOINED.replace("{group}", "c.tier")
    + " JOIN {couriers} c ON o.courier = c.name {as_of}",
    "left lookup": _JOINED.replace("{group}", "c.tier")
    + " LEFT JOIN {couriers} c ON o.courier = c.name {as_of}",
    "exists": _JOINED.replace("{group}", "o.grp")
    + " WHERE EXISTS (SELECT 1 FROM {couriers} c WHERE o.courier = c.name {as_of})",
    "two streams": _JOINED.replace("{group}", "p.grp") + " JOIN {payments} p ON o.id = p.id",
    "union": "SELECT id, grp, amount, seq FROM {orders}"
    " UNION ALL SELECT id, grp, amount, seq FROM {payments}",
    "latest": "SELECT id, grp, amount, seq FROM {orders}",
    "two latest": _JOINED.replace("{group}", "c.tier") + " JOIN {couriers} c ON o.courier = c.name",
}
"""Each has the columns id, grp, amount and seq."""
_FILTERS = ["true", "amount > 0", "grp IS NOT NULL", "grp <> 'a' OR amount < 0", "id % 3 <> 1"]
_PROJECTIONS = ["amount", "amount * 2 - id", "coalesce(amount, 0)", "abs(amount)"]
_MEASURES = ["sum(amount)", "count(amount)", "min(amount)", "max(amount) - min(amount)"]
_CONDITIONS = ["sum(amount) > 0", "count(*) % 2 = 1", "count(*) < 4", "max(seq) % 2 = 0"]
SHAPES = ["rows", "distinct", "groups", "having", "filtered", "top", "total"]
HARD_SHAPES = ["count distinct", "groups of groups", "ranked", "groups and rows"]


@dataclass(frozen=True)
class Query:
    source: str
    shape: str
    target: str
    text: str
    key: tuple[str, ...]
    """The first columns."""

    @property
    def latest(self):
        names = ["orders"] * ("latest" in self.source) + ["couriers"] * ("{couriers}" in self.text)
        return frozenset(names)

    @property
    def is_refused(self):
        is_topic = self.target == "topic"
        if "latest" in self.source:
            return is_topic and not self.key
        if self.shape == "rows":
            return bool(self.key) and not is_topic and self.source in ("two streams", "union")
        if self.shape in HARD_SHAPES:
            return True
        if self.source == "two streams":  # Spark gives changed groups, but no whole result
            if self.shape == "total":
                return not is_topic or bool(self.key)
            return self.shape not in ("groups", "distinct") or not (is_topic or self.key)
        return is_topic and not self.key and self.shape in ("having", "filtered", "top")


def generate(random, source=None, shape=None, target=None, has_key=None):
    source = source or random.choice(list(SOURCES))
    shape = shape or random.choice(["rows", "having", *SHAPES * 2, *HARD_SHAPES])
    target = target or random.choice(["topic", "topic", "parquet", "delta", "postgres"])
    has_key = random.random() < 0.7 if has_key is None else has_key
    rows = f"FROM s WHERE {random.choice(_FILTERS)}"
    # A table's key takes no null.
    group = random.choice(["coalesce(grp, '-')", "id % 3", "grp" if target == "topic" else "id"])
    measure = random.choice(_MEASURES)
    groups = f"SELECT {group} AS k, {measure} AS v, count(*) AS n {rows} GROUP BY 1"
    select = {
        "rows": f"SELECT id AS k, {random.choice(_PROJECTIONS)} AS v, grp, seq {rows}",
        "distinct": f"SELECT DISTINCT {group} AS k {rows}",
        "groups": groups,
        "having": f"{groups} HAVING {random.choice(_CONDITIONS)}",
        "filtered": f"SELECT k, v + n AS v FROM ({groups}) g WHERE v < 3",
        "top": f"{groups} ORDER BY v DESC NULLS LAST, k NULLS LAST LIMIT 2",
        "total": f"SELECT 'all' AS k, {measure} AS v {rows}",
        "count distinct": f"SELECT {group} AS k, count(DISTINCT amount) AS v {rows} GROUP BY 1",
        "groups of groups": f"SELECT n AS k, count(*) AS v FROM ({groups}) g GROUP BY 1",
        "ranked": f"SELECT id AS k, rank() OVER (ORDER BY seq) AS v {rows}",
        "groups and rows": f"SELECT -1 AS k, count(*) AS v {rows} UNION ALL SELECT id, seq {rows}",
    }[shape]
    if random.random() < 0.5:
        text = f"WITH s AS ({SOURCES[source]}) {select}"
    else:
        text = select.replace("FROM s", f"FROM ({SOURCES[source]}) s")
    return Query(source, shape, target, text, ("k",) * has_key)
