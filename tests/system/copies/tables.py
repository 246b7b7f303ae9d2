"""A generated table, and the statements that can happen to it. A seed decides them all.

Each row has a number, `n`. Statements choose rows by it, and a key is a function of it. `u` is
unique where a table can say so. `body` is the large value that belongs to the number `w`.
"""

from tests.system.copies.samples import TYPES, quoted, sample

# fmt: off
KEYS = {
    "int4": "{n}",
    "int8": "9223372036854775807 - {n}",
    "text": "pick('text', {n} % 25) || '/' || {n}",
    "varchar": "repeat('k', 900) || substr(large({n}), 1, 1600)",
    "char(12)": "{n}",
    "uuid": "md5({n}::text)",
    "bytea": "int4send({n})",
    "numeric": "{n} * 0.10",
    "numeric(12,3)": "{n} / 8.0",
    "float8": "{n} / 7.0",
    "date": "date '1969-06-01' + {n}",
    "timestamptz": "timestamptz 'epoch' + {n} * interval '1.000001 s'",
    "timestamp": "timestamp '1969-12-31 23:59' + {n} * interval '0.5 s'",
    "interval": "{n} * interval '1 day'",
    "int4[]": "ARRAY[{n}, NULL]",
    "jsonb": "jsonb_build_object('n', {n})",
    "inet": "inet '10.0.0.0' + {n}",
}
_RESPELLED = {"numeric": "{0} * 1.0", "interval": "{0} - interval '1 day' + interval '24 hours'"}
"""Another spelling of an equal value."""
_LARGE = {
    "text": "large({0})",
    "bytea": "convert_to(large({0}), 'UTF8')",
    "jsonb": "jsonb_build_array(large({0}))",
    "text[]": "ARRAY[large({0}), NULL]",
}
_WIDER = {
    "int2": ["int4", "numeric"], "int4": ["int8", "float8", "numeric(38,0)"], "int8": ["numeric"],
    "float4": ["float8"], "numeric(10,2)": ["numeric(60,10)", "numeric"],
    "varchar(30)": ["varchar", "text"], "text": ["varchar"], "cidr": ["inet"], "price": ["numeric"],
    "timestamp(3)": ["timestamp"], "timestamp": ["timestamptz", "timestamp(3)", "date"],
    "timestamptz": ["timestamp", "moment"], "jsonb": ["json"], "int4[]": ["int8[]", "numbers"],
}
_ODD_NAMES = [
    "Order Id", "select", "a.b", 'say "hi"', "it's", "back`tick", "100%", "%s", "{0}", "$1", "a\\b",
    "größe", "数量", "a,b;(c)=d", "new\nline", " edge ", "1", "op", "before", "key", "value",
    "offset", "partition", "source", "row", "*", "w" * 63, "é" * 31,
]
# fmt: on
_PARTITION_ROWS = 100


class Table:
    """`columns` has the types of the columns that take samples; `large` those of large values."""

    def __init__(self, random, name, *, key_size, is_partitioned=False, is_wild=False, rows=30):
        self.random, self.name, self.sql = random, name, quoted(name)
        self.is_partitioned, self.is_wild = is_partitioned, is_wild
        self.first_rows = rows
        self._count = 0
        self._odd_names = random.sample(_ODD_NAMES, len(_ODD_NAMES))
        self._last = 0
        self.partitions, self._covered = {}, 0
        self.key = {self._new_name(): random.choice(list(KEYS)) for _ in range(key_size)}
        self.is_keyed = bool(self.key)
        self.has_unique = self.is_keyed and not is_partitioned
        self.columns = {self._new_name(): self._any_type() for _ in range(random.randint(2, 6))}
        self.large = {"body": "text", self._new_name(): random.choice(list(_LARGE))}
        self.generated = []
        self._is_full = not self.is_keyed or random.random() < 0.25

    def create(self):
        return [*self._created(self.sql), *self.insert(self.first_rows)]

    def row_change(self):
        steps = [self.insert, self.update, self.update_large, self.touch] * 2
        steps += [self.delete, self.change_keys, self.delete_and_insert, self.roll_back]
        steps += [self.swap_keys, self.respell_keys] if self.is_keyed else [self.repeat, self.thin]
        return self.random.choice(steps + [self.swap_unique] * self.has_unique)()

    def table_change(self):
        steps = [self.add_column, self.rename_column, self.retype_column, self.drop_column] * 2
        steps += [self.add_generated, self.swap_names, self.add_again, self.truncate]
        steps += [self.change_identity, self.change_key]
        if self.is_partitioned:
            steps += [self.attach, self.detach, self.truncate_partition, self.drop_partition] * 2
        else:
            steps += [self.swap_table, self.make_again, self.rewrite]
        return self.random.choice(steps)()

    def unlogged_change(self, turn):
        """One that alters rows without a word in the log. They take turns."""
        steps = [self.fill_column, self.refill_column, self.add_generated, self.add_again]
        if self.is_partitioned:
            steps = [self.drop_partition, self.attach, self.truncate_partition, self.detach, *steps]
        else:
            steps += [self.swap_table, self.retype_column, self.change_key, self.make_again]
        return steps[turn % len(steps)]()

    # Rows

    def insert(self, count=None):
        first, self._last = self._last + 1, self._last + (count or self.random.randint(1, 12))
        return [*self._cover(), self._inserted(self.sql, f"generate_series({first}, {self._last})")]

    def update(self):
        names = self.random.sample(list(self.columns), min(2, len(self.columns)))
        values = ", ".join(f"{quoted(c)} = {self._sample(self.columns[c])}" for c in names)
        return [f"UPDATE {self.sql} SET {values} WHERE {self._some()}"]

    def update_large(self):
        name, kind = self.random.choice(list(self.large.items()))
        number = self._any_number()
        values = f"{quoted(name)} = {_large(kind, number)}" + f", w = {number}" * (name == "body")
        return [f"UPDATE {self.sql} SET {values} WHERE {self._some()}"]

    def touch(self):
        return [f"UPDATE {self.sql} SET u = u WHERE {self._some()}"]

    def delete(self):
        return [f"DELETE FROM {self.sql} WHERE {self._some(5)}"]

    def change_keys(self):
        """Which also moves rows to another partition."""
        low = self.random.randint(1, self._last)
        shift, self._last = self._last + 1 - low, self._last + 8
        return [*self._cover(), self._renumbered(f"n + {shift}", f"n BETWEEN {low} AND {low + 7}")]

    def swap_keys(self):
        a, b = self.random.sample(range(1, self._last + 1), 2)
        self._last += 1
        moves = ((a, self._last), (b, a), (self._last, b))
        return [*self._cover(), *(self._renumbered(new, f"n = {old}") for old, new in moves)]

    def respell_keys(self):
        values = [
            f"{quoted(c)} = {_RESPELLED.get(t, '{0}').format(quoted(c))}"
            for c, t in self.key.items()
        ]
        return [f"UPDATE {self.sql} SET {', '.join(values)} WHERE {self._some()}"]

    def swap_unique(self):
        """Each of some rows takes the next one's value."""
        some = self._some()
        next_one = "coalesce(lead(u) OVER (ORDER BY n), min(u) FILTER (WHERE n = first) OVER ())"
        rows = f"SELECT n, u, min(n) OVER () AS first FROM {self.sql} WHERE {some}"
        return [
            f"UPDATE {self.sql} SET u = -u WHERE {some}",
            f"UPDATE {self.sql} t SET u = -s.u FROM (SELECT n, {next_one} AS u FROM ({rows}) r) s"
            " WHERE s.n = t.n",
        ]

    def delete_and_insert(self):
        number = self.random.randint(1, self._last)
        if self.is_partitioned and number // _PARTITION_ROWS not in self.partitions:
            return self.insert()
        delete = f"DELETE FROM {self.sql} WHERE n = {number}"
        return [delete, self._inserted(self.sql, f"generate_series({number}, {number})")]

    def roll_back(self):
        undone = self.random.choice([self.update, self.delete, self.update_large])()
        return ["SAVEPOINT s", *undone, "ROLLBACK TO s", *self.touch()]

    def repeat(self):
        names = self._written()
        return [
            f"INSERT INTO {self.sql} ({names}) SELECT {names} FROM {self.sql} WHERE {self._some(9)}"
        ]

    def thin(self):
        """Deletes one of several equal rows."""
        one = (
            f"SELECT tableoid, min(ctid) FROM {self.sql} WHERE {self._some()} GROUP BY tableoid, n"
        )
        return [f"DELETE FROM {self.sql} WHERE (tableoid, ctid) IN ({one})"]

    # Columns

    def add_column(self, name=None):
        name, kind = name or self._new_name(), self._any_type()
        number = self.random.randrange(100)
        volatile = f"{number} + (random() * 0)::int"  # which has the table rewritten
        default = self.random.choice([None, number, number, volatile])
        self.columns[name] = kind
        add = self._alter(f"ADD {quoted(name)} {kind}")
        if default is None:
            return [add]
        value = sample(kind, default, is_wild=self.is_wild)
        return [f"{add} DEFAULT {value}", self._alter(f"ALTER {quoted(name)} DROP DEFAULT")]

    def fill_column(self):
        self.columns[name := self._new_name()] = "int4"
        return [self._alter(f"ADD {quoted(name)} int4 DEFAULT 7")]

    def refill_column(self):
        name, kind = self.random.choice(list(self.columns.items()))
        return [self._alter(f"ALTER {quoted(name)} TYPE {kind} USING {self._sample(kind)}")]

    def add_generated(self):
        kind, value = self.random.choice(
            [("int8", "n * 2 + u"), ("text", "'#' || n::text"), ("numeric(12,1)", "n / 3.0")]
        )
        self.generated.append(name := self._new_name())
        return [self._alter(f"ADD {quoted(name)} {kind} GENERATED ALWAYS AS ({value}) STORED")]

    def rename_column(self):
        group = self.random.choice([each for each in (self.columns, self.large, self.key) if each])
        old, new = self.random.choice(list(group)), self._new_name()
        group[new] = group.pop(old)
        return [self._alter(f"RENAME {quoted(old)} TO {quoted(new)}")]

    def swap_names(self):
        a, b = self.random.sample(list(self.columns), 2)
        self.columns[a], self.columns[b] = self.columns[b], self.columns[a]
        moves = ((a, "spare"), (b, a), ("spare", b))
        return [self._alter(f"RENAME {quoted(old)} TO {quoted(new)}") for old, new in moves]

    def retype_column(self):
        widenable = [name for name, kind in self.columns.items() if kind in _WIDER]
        name = self.random.choice(widenable * 3 + list(self.columns))
        old, how = self.columns[name], self.random.random()
        if old in _WIDER and how < 0.7:
            new, using = self.random.choice(_WIDER[old]), ""
        elif how < 0.3:
            new, using = "text", ""
        else:
            new = self.random.choice([old, self._any_type()])
            using = f" USING {self._sample(new)}"
        self.columns[name] = new
        return [self._alter(f"ALTER {quoted(name)} TYPE {new}{using}")]

    def drop_column(self):
        spare = [*list(self.columns)[2:], *list(self.large)[1:], *self.generated]
        if not spare:
            return self.add_column()
        name = self.random.choice(spare)
        self.columns.pop(name, None)
        self.large.pop(name, None)
        self.generated = [each for each in self.generated if each != name]
        return [self._alter(f"DROP {quoted(name)}")]

    def add_again(self):
        name = self.random.choice(list(self.columns))
        return [self._alter(f"DROP {quoted(name)}"), *self.add_column(name)]

    # The table

    def truncate(self):
        return [f"TRUNCATE {self.sql}", *(self.insert() if self.random.random() < 0.7 else ())]

    def rewrite(self):
        return [self._alter("ADD spare float8 DEFAULT random()"), self._alter("DROP spare")]

    def change_identity(self):
        self._is_full = not self.is_keyed or not self._is_full
        return [self._identity(each) for each in (self.sql, *self.partitions.values())]

    def change_key(self):
        """To a new column, or to none."""
        if not self.is_keyed:
            return self.truncate()
        steps = [self._alter(f"DROP {quoted(name)}") for name in self.key]  # and their constraint
        if not self.has_unique and self.random.random() < 0.3:
            self.key, self.is_keyed = {}, False
            return [*steps, *self.change_identity()]
        name, kind = self._new_name(), self.random.choice(list(KEYS))
        self.key = {name: kind}
        return [
            *steps,
            self._alter(f"ADD {quoted(name)} {kind}"),
            self._alter(f"ALTER {quoted(name)} TYPE {kind} USING {_key(kind, 'n')}"),
            self._alter(f"ADD {self._primary_key()}"),
        ]

    def swap_table(self):
        names = self._written()
        old = f"old_{self._new_number()}_{self.random.randrange(10**6)}"
        return [
            f"CREATE TABLE incoming (LIKE {self.sql} INCLUDING ALL)",
            self._identity("incoming"),
            f"INSERT INTO incoming ({names}) SELECT {names} FROM {self.sql}"
            f" WHERE NOT {self._some()}",
            self.random.choice([f"DROP TABLE {self.sql}", self._alter(f"RENAME TO {old}")]),
            f"ALTER TABLE incoming RENAME TO {self.sql}",
        ]

    def make_again(self):
        """With some of the old columns' names, and other types."""
        self.columns = {
            name: self._any_type() for name in [*list(self.columns)[1:], self._new_name()]
        }
        self.generated = []
        return [f"DROP TABLE {self.sql}", *self._created(self.sql), *self.insert()]

    # Partitions

    def attach(self):
        """One that has rows, and has lost a column, so that its columns have other numbers."""
        index, self._covered = self._covered, self._covered + 1
        first = index * _PARTITION_ROWS
        name, self._last = self._partition_name(index), first + 10
        self.partitions[index] = name
        return [
            f"CREATE TABLE {name} (spare int, LIKE {self.sql} INCLUDING GENERATED)",
            f"ALTER TABLE {name} DROP spare",
            self._inserted(name, f"generate_series({first}, {self._last})"),
            self._alter(f"ATTACH PARTITION {name} {_bounds(index)}"),
            self._identity(name),
        ]

    def detach(self):
        return self._without_partition(f"ALTER TABLE {self.sql} DETACH PARTITION")

    def drop_partition(self):
        return self._without_partition("DROP TABLE")

    def truncate_partition(self):
        return [f"TRUNCATE {self.random.choice(list(self.partitions.values()))}"]

    def _without_partition(self, statement):
        """Never the last, which takes new rows."""
        if len(self.partitions) < 2:
            return self.attach()
        return [
            f"{statement} {self.partitions.pop(self.random.choice(list(self.partitions)[:-1]))}"
        ]

    def _cover(self):
        statements = []
        while self.is_partitioned and self._covered * _PARTITION_ROWS <= self._last:
            index, self._covered = self._covered, self._covered + 1
            self.partitions[index] = name = self._partition_name(index)
            create = f"CREATE TABLE {name} PARTITION OF {self.sql} {_bounds(index)}"
            statements += [create, self._identity(name)]
        return statements

    def _partition_name(self, index):
        return quoted(f"{self.name}_{index}")

    # Parts of statements

    def _created(self, name):
        columns = [f"{quoted(c)} {t}" for c, t in (self.key | self.columns | self.large).items()]
        columns = ["n int4 NOT NULL", "u int8" + " UNIQUE" * self.has_unique, "w int4", *columns]
        columns += [self._primary_key()] * self.is_keyed
        how = " PARTITION BY RANGE (n)" * self.is_partitioned
        return [f"CREATE TABLE {name} ({', '.join(columns)}){how}", self._identity(name)]

    def _written(self):
        return ", ".join(map(quoted, ["n", "u", "w", *self.key, *self.columns, *self.large]))

    def _primary_key(self):
        return f"PRIMARY KEY ({', '.join([*map(quoted, self.key), *['n'] * self.is_partitioned])})"

    def _identity(self, name):
        return f"ALTER TABLE {name} REPLICA IDENTITY {'FULL' if self._is_full else 'DEFAULT'}"

    def _inserted(self, name, numbers):
        values = {"n": "n", "u": f"n + {self._new_number()} * 1000000::int8"}
        values["w"] = number = self._any_number()
        values |= {column: _key(kind, "n") for column, kind in self.key.items()}
        values |= {column: self._sample(kind) for column, kind in self.columns.items()}
        values |= {column: _large(kind, number) for column, kind in self.large.items()}
        names = ", ".join(map(quoted, values))
        return f"INSERT INTO {name} ({names}) SELECT {', '.join(values.values())} FROM {numbers} n"

    def _renumbered(self, number, where):
        values = [
            f"n = {number}",
            *(f"{quoted(c)} = {_key(t, number)}" for c, t in self.key.items()),
        ]
        if self.is_partitioned and isinstance(number, int):
            where += f" AND {number // _PARTITION_ROWS in self.partitions}"
        return f"UPDATE {self.sql} SET {', '.join(values)} WHERE {where}"

    def _sample(self, kind):
        return sample(kind, self._any_number(), is_wild=self.is_wild)

    def _any_number(self):
        return f"n + {self.random.randrange(100)}"

    def _some(self, least=2):
        every = self.random.randint(least, least + 5) * (1 + self._last // 1000)
        return f"n % {every} = {self.random.randrange(every)}"

    def _alter(self, what):
        return f"ALTER TABLE {self.sql} {what}"

    def _any_type(self):
        if self.random.random() < 0.4:
            return self.random.choice([*_WIDER, "mood", "pair"])
        return self.random.choice(TYPES) + "[]" * (self.random.random() < 0.25)

    def _new_name(self):
        is_odd = self._odd_names and self.random.random() < 0.4
        return self._odd_names.pop() if is_odd else f"c{self._new_number()}"

    def _new_number(self):
        self._count += 1
        return self._count


def _key(kind, number):
    return f"({KEYS[kind].format(n=f'({number})')})::{kind}"


def _large(kind, number):
    return f"CASE WHEN n % 3 > 0 AND n < 700 THEN {_LARGE[kind].format(number)} END"


def _bounds(index):
    return f"FOR VALUES FROM ({index * _PARTITION_ROWS}) TO ({(index + 1) * _PARTITION_ROWS})"
