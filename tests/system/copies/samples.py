"""PostgreSQL's types, each with its edge values, and SQL functions that pick one by a number."""

_TEXTS = [
    *("", " ", "a", " padded ", "NULL", "null", "\\N", "\\", "\\x00", "'", '"', "a,b", "{a}"),
    *("line\nbreak\r\n", "\ttab\x01\x7f", "é日本語😀\u2028", "\ufeffa", "007", "1e3", "true"),
    *("2030-01-02", '{"a": 1}', "[[1]]", "[0:1]={1,2}", "__debezium_unavailable_value"),
]
_FLOATS = ["0", "-0", "1", "0.1", "-1.5", "NaN", "Infinity", "-Infinity"]
_MOMENTS = [
    *("1970-01-01 00:00:00", "1969-12-31 23:59:59.999999", "2024-02-29 12:00:00.5"),
    *("0001-01-01 00:00:00", "1582-10-10 01:02:03", "9999-12-31 23:59:59.999999"),
    *("10000-01-01 00:00:00", "0044-03-15 12:00:00 BC", "4713-01-01 00:00:00 BC"),
    "262142-12-30 00:00:00.000001",
]
_JSON = [
    *("null", "{}", "[]", '""', '"text"', "1.10", "1e400", "12345678901234567890123", "[[1], [2]]"),
    *('{"b": 1,  "a": {"é": [null]}, "b": 2}', '"\\ud83d\\ude00 \\n \\\\ \\""', " true "),
]
_SNAPSHOTS = ["10:20:", "10:20:10,14,15"]
_KEYWORDS = ("select", "offset")

# fmt: off
BUILT_IN = {
    "bool": ["t", "f"],
    "int2": ["0", "-32768", "32767"],
    "int4": ["0", "-1", "-2147483648", "2147483647"],
    "int8": ["0", "9007199254740993", "-9223372036854775808", "9223372036854775807"],
    "oid": ["0", "4294967295"],
    "float4": [*_FLOATS, "3.4028235e38", "1e-45", "16777216", "7.038531e-26"],
    "float8": [*_FLOATS, "1.7976931348623157e308", "5e-324", "0.30000000000000004", "1e23"],
    "numeric": ["0", "1.10", "-1e-40", "9" * 80 + ".5", "NaN", "Infinity", "-Infinity"],
    "numeric(10,2)": ["0", "0.10", "99999999.99", "-99999999.99"],
    "numeric(38,0)": ["0", "9" * 38, "-" + "9" * 38],
    "numeric(38,38)": ["0", "0." + "9" * 38, "-1e-38"],
    "numeric(60,10)": ["0", "9" * 50 + ".0000000001", "NaN"],
    "numeric(3,-2)": ["0", "99900", "-100"],
    "numeric(2,5)": ["0", "0.00099"],
    "money": ["0", "1234.5", "-92233720368547758.08", "92233720368547758.07"],
    "text": _TEXTS,
    "varchar": _TEXTS,
    "varchar(30)": _TEXTS,
    "bpchar": ["", "a  ", "é"],
    "char(4)": ["", "a", " b", "éééé"],
    '"char"': ["", "a", "\\", "\\377"],
    "name": ["", "a b", "n" * 63],
    "refcursor": ["", "a cursor"],
    "bytea": ["", "\\x00", "\\xfffe80", "abcd", "__debezium_unavailable_value"],
    "date": ["1970-01-01", "1969-12-31", "2024-02-29", "0001-01-01", "1582-10-10", "9999-12-31",
             "10000-01-01", "0001-02-29 BC", "4713-01-01 BC", "262142-12-31"],
    "time": ["00:00:00", "12:00:00.5", "23:59:59.999999"],
    "time(0)": ["00:00:00", "23:59:59"],
    "timetz": ["00:00:00+15:59", "24:00:00-15:59", "01:02:03.000004+05:30:15"],
    "timestamp": _MOMENTS,
    "timestamp(3)": _MOMENTS,
    "timestamptz": [*_MOMENTS, "2030-01-02 03:04:05+05:45"],
    "interval": ["0", "1 day", "24 hours", "-1 year +2 mons -3 days +04:05:06.000007", "-0.5 s",
                 "178000000 years", "2147483647 days 2562047787 hours"],
    "interval year to month": ["0", "-1 year -2 mons"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "FFFFFFFF-0123-4567-89ab-cdefffffffff"],
    "json": [*_JSON, '"\\u0000"', '"\\ud800"'],
    "jsonb": _JSON,
    "jsonpath": ["$", 'strict $.a[*] ? (@ > 1 && @.b like_regex "^a\\\\d")'],
    "xml": ["", "text", '<a b="&amp;">é<![CDATA[<]]>\n</a>', "<a/><b/>"],
    "bit": ["0", "1"],
    "bit(9)": ["000000000", "100000001"],
    "varbit": ["", "0", "0010"],
    "inet": ["192.0.2.1", "192.0.2.1/24", "::ffff:192.0.2.1", "::/0"],
    "cidr": ["192.0.2.0/24", "192.0.2.1", "2001:db8::/32"],
    "macaddr": ["00:00:00:00:00:00", "08-00-2B-01-02-03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0,-0)", "(0.1,1e300)", "(NaN,Infinity)"],
    "line": ["{1,-1,0.1}"],
    "lseg": ["[(0,0),(1,0.1)]"],
    "box": ["(1,1),(0,0)", "(2,0.5),(0,0)"],  # equal, since boxes are compared by their areas
    "path": ["[(0,0),(1,1)]", "((0,0),(1,1),(2,0))"],
    "polygon": ["((0,0),(1,1),(2,0))"],
    "circle": ["<(0,0),1>", "<(5,5),1>"],
    "tsvector": ["", "a:1A 'it''s':2,3 'b c'"],
    "tsquery": ["", "a & !(b | c:*) <2> 'd e'"],
    "int4range": ["empty", "(,)", "[1,5]"],
    "int8range": ["empty", "[-9223372036854775808,)"],
    "numrange": ["empty", "(1.10,Infinity]"],
    "daterange": ["empty", "[0044-03-15 BC,infinity]"],
    "tsrange": ["empty", "[2030-01-02 03:04:05.5,)"],
    "tstzrange": ["empty", "(-infinity,2030-01-02 03:04:05+05:45]"],
    "int4multirange": ["{}", "{[1,2],[5,)}"],
    "int8multirange": ["{}", "{(,)}"],
    "nummultirange": ["{}", "{[1.10,2),(2,3]}"],
    "datemultirange": ["{}", "{[2030-01-02,2030-02-01)}"],
    "tsmultirange": ["{}", "{[2030-01-02 03:04:05.5,)}"],
    "tstzmultirange": ["{}", "{[2030-01-02 03:04:05-08,infinity]}"],
    "int2vector": ["", "1 -2 3"],
    "oidvector": ["", "1 4294967295"],
    "tid": ["(0,0)", "(4294967295,65535)"],
    "xid": ["0", "4294967295"],
    "xid8": ["0", "18446744073709551615"],
    "cid": ["0", "4294967295"],
    "pg_lsn": ["0/0", "FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": _SNAPSHOTS,
    "txid_snapshot": _SNAPSHOTS,
    "aclitem": ["postgres=r*w/postgres", "=r/postgres"],
    "regclass": ["pg_class", "samples"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(int4,int4)"],
    "regproc": ["now", "-"],
    "regprocedure": ["abs(int4)"],
    "regrole": ["postgres"],
    "regtype": ["int4", "timestamptz[]"],
}
OWN = {
    "mood": ["sad", "", "it's, \"so\" {so}", "NULL", "é"],
    "price": ["0", "12.50"],
    "dear_price": ["100", "99999999.99"],
    "moment": _MOMENTS,
    "numbers": ["{}", "{1,NULL}"],
    "pair": ["(,)", '(1,"")', '(-1,"a,""b"" \\\\ (c)")'],
    "floatrange": ["empty", "[0.1,Infinity)"],
    "floatmultirange": ["{}", "{[0.1,1),[2,3]}"],
}
BEYOND_LAKES = {
    "numeric(10,2)": ["NaN"],
    "date": ["infinity", "-infinity", "262143-01-01", "5874897-12-31"],
    "time": ["24:00:00"],
    "timestamp": ["infinity", "-infinity", "294276-12-31 23:59:59.999999"],
    "timestamptz": ["infinity", "-infinity", "294276-12-31 23:59:59.999999"],
    "int4[]": ["{{1,2},{3,4}}", "[0:1]={1,2}"],
    "text[]": ["{{a},{b}}", "[2:2]={a}"],
}
"""Values that the Parquet or Delta type of their column does not have."""
# fmt: on
TYPES = [*BUILT_IN, *OWN]

_DEFINITIONS = """
    CREATE TYPE mood AS ENUM ('sad', '', 'it''s, "so" {so}', 'NULL', 'é');
    CREATE DOMAIN price AS numeric(10,2) CHECK (VALUE >= 0);
    CREATE DOMAIN dear_price AS price CHECK (VALUE >= 100);
    CREATE DOMAIN moment AS timestamptz;
    CREATE DOMAIN numbers AS int4[];
    CREATE TYPE pair AS (a int4, b text);
    CREATE TYPE floatrange AS RANGE (subtype = float8);

    CREATE TABLE samples (type text PRIMARY KEY, plain text[], wild text[]);
    CREATE FUNCTION pick(text, int8) RETURNS text STABLE LANGUAGE sql AS
        'SELECT plain[1 + $2 % (cardinality(plain) + 1)] FROM public.samples WHERE type = $1';
    CREATE FUNCTION pick_wild(text, int8) RETURNS text STABLE LANGUAGE sql AS
        'SELECT (wild || plain)[1 + $2 % (cardinality(wild || plain) + 1)]
         FROM public.samples WHERE type = $1';
    CREATE FUNCTION list(text, int8) RETURNS text[] STABLE LANGUAGE sql AS $$
        SELECT CASE $2 % 7 WHEN 0 THEN NULL WHEN 1 THEN '{}' WHEN 2 THEN ARRAY[pick($1, $2 / 7)]
            ELSE ARRAY[pick($1, $2), NULL, pick($1, $2 + 1)] END $$;
    CREATE FUNCTION list_wild(text, int8) RETURNS text[] STABLE LANGUAGE sql AS $$
        SELECT CASE $2 % 5 WHEN 0 THEN ARRAY[[pick_wild($1, $2)], [pick_wild($1, $2 + 1)]]
            WHEN 1 THEN array_fill(pick_wild($1, $2), '{2}', '{-1}') ELSE list($1, $2) END $$;
    -- 6,400 characters that do not compress, so that they are stored out of line.
    CREATE FUNCTION large(int8) RETURNS text IMMUTABLE LANGUAGE sql AS
        $$ SELECT string_agg(md5($1 || '/' || i), '') FROM generate_series(1, 200) i $$;
"""


def install(database):
    with database.connect() as connection:
        connection.execute(_DEFINITIONS)
        rows = [(kind, each, BEYOND_LAKES.get(kind, [])) for kind, each in (BUILT_IN | OWN).items()]
        connection.cursor().executemany("INSERT INTO samples VALUES (%s, %s, %s)", rows)


def sample(kind, number, *, is_wild=False):
    """SQL for a value of a type, or null. A wild one may be beyond Parquet and Delta."""
    function = ("list" if kind.endswith("[]") else "pick") + "_wild" * is_wild
    return f"{function}('{kind.removesuffix('[]')}', {number})::{kind}"


def quoted(name):
    is_plain = name.isascii() and name.isidentifier() and name.islower() and name not in _KEYWORDS
    return name if is_plain else '"' + name.replace('"', '""') + '"'
