"""Seeded random joins, ranks, frames and exact numbers over `t`, which only grows, and `c`, which is a changelog.

Each query is a pair: Headgate's spelling, and DuckDB's.
"""

from queries import Maker

KINDS = ["", "INNER", "LEFT", "RIGHT OUTER", "FULL"]
TIME = "CAST(CAST({}ts AS TIMESTAMPTZ) AS TIMESTAMP)"


def both(query):
    """`<ts>` is the time of a row, and `<a.ts>` that of the table `a`."""
    ours, theirs = query, query
    for prefix in ["", "a.", "b."]:
        ours, theirs = (
            ours.replace(f"<{prefix}ts>", f"{prefix}ts"),
            theirs.replace(f"<{prefix}ts>", TIME.format(prefix)),
        )
    return ours, theirs


class Relational(Maker):
    def choose(self, *options):
        return self.rng.choice(options)

    def table(self):
        counted = f"(SELECT id % 40 AS id, k, g, count(*) AS x, max(f) AS f FROM {self.choose('t', 'c')} GROUP BY ALL)"
        return self.choose("t", "t", "c", "c", counted, f"(SELECT * FROM c WHERE {self.condition(1)})")

    def equality(self, left="a", right="b"):
        forms = [
            "L.id = R.id",
            "R.id = L.x",
            "L.id % 30 = R.id % 40 AND L.g = R.g",
            "L.k = R.k AND L.id % 9 = R.id % 9",
        ]
        return self.choose(*forms).replace("L.", f"{left}.").replace("R.", f"{right}.")

    def further(self):
        return self.choose("", "", " AND a.f < b.f", " AND a.g > 0", " AND b.k <> 'a'", " AND (a.g = 1 OR b.x IS NULL)")

    def joined(self):
        condition = self.equality() + self.further()
        tables = f"{self.table()} a {self.choose(*KINDS)} JOIN {self.table()} b ON {condition}"
        where = self.choose(
            "", "", " WHERE a.g < 3", " WHERE b.id IS NULL", " WHERE b.f > 0 AND coalesce(a.g, 0) <> b.g"
        )
        third = f"{self.choose(*KINDS)} JOIN {self.table()} d ON {self.equality(self.choose('a', 'b'), 'd')}"
        return both(
            self.choose(
                f"SELECT a.id, b.id AS other, a.k, b.f FROM {tables}{where}",
                f"SELECT a.id, coalesce(a.f, 0) + b.g AS n FROM {tables}{where}",
                f"SELECT a.g, count(*) AS n, count(b.id) AS found, max(b.f) AS top FROM {tables}{where} GROUP BY a.g",
                f"SELECT count(*) AS n FROM {tables}",
                f"SELECT a.id, b.k, d.g FROM {tables} {third}{where}",
                f"SELECT a.id, b.x FROM {self.table()} a, {self.table()} b WHERE {condition}",
                f"SELECT id, a.k, b.g FROM {self.table()} a {self.choose(*KINDS)} JOIN {self.table()} b USING (id)",
            )
        )

    def ranked(self):
        function, keys = (
            self.choose("ROW_NUMBER", "RANK", "DENSE_RANK"),
            self.choose("", "PARTITION BY k", "PARTITION BY g, k"),
        )
        order = f"{self.choose('x', 'f', 'k', 'g')} {self.choose('ASC', 'DESC', 'DESC NULLS FIRST')}"
        rank = f"{function}() OVER ({keys} ORDER BY {order}{', id, x, f, g, k' * (function == 'ROW_NUMBER')})"
        limit, table = self.choose("<= 3", "< 3", "= 1", "= 2", "BETWEEN 2 AND 4", "<= 25"), self.table()
        return both(
            self.choose(
                f"SELECT id, k, r FROM (SELECT *, {rank} AS r FROM {table}) WHERE r {limit}",
                f"SELECT id, x FROM (SELECT id, x, {rank} AS r FROM {table}) WHERE r {limit}",
                f"SELECT id, {rank} AS r FROM {table} QUALIFY r {limit}",
                f"SELECT id, f FROM {table} QUALIFY {rank} {limit}",
                f"SELECT r, count(*) AS n, sum(id) AS s FROM (SELECT id, {rank} AS r FROM {table}) WHERE r {limit} GROUP BY r",
            )
        )

    def call(self):
        number, string = self.number(1), self.string(1)
        return self.choose(
            f"sum(DISTINCT {number})",
            "avg(DISTINCT g)",
            f"count_if({self.condition(1)})",
            f"bool_and({self.condition(1)})",
            f"bool_or({self.condition(1)})",
            f"round({self.choose('stddev', 'stddev_pop', 'variance', 'var_pop')}(f), 4)",
            f"arg_max({string}, id)",
            "arg_min(id, f * 1000 + id)",
            "array_agg(g ORDER BY id DESC)",
            f"listagg({string}, '|' ORDER BY id)",
            "listagg(DISTINCT k, ',' ORDER BY k)",
            "sum(CAST(x AS DECIMAL(20, 2)) * 1.05)",
            "max(CAST(f AS DECIMAL(10, 1)))",
            "sum(DISTINCT CAST(f AS DECIMAL(10, 0)))",
        )

    def summarised(self):
        table, keys = self.choose("t", "c"), self.choose("k", "g", "id % 4", "CAST(f / 20 AS DECIMAL(5, 0))")
        calls = ", ".join(f"{self.call()} AS a{place}" for place in range(3)).replace("count_if(", "count_if(true AND ")
        query = self.choose(
            f"SELECT {keys} AS key, {calls} FROM {table} GROUP BY 1",
            f"SELECT {keys} AS key, {calls} FROM {table} GROUP BY 1",
            f"SELECT DISTINCT {keys} AS key, ok FROM {table}",
            f"SELECT k, g FROM {table} UNION SELECT u.c, u.n FROM t",
            f"SELECT a.id, n.item FROM {table} a CROSS JOIN UNNEST(ARRAY[a.g, a.x, 7]) AS n(item) WHERE n.item <> a.id",
        )
        # DuckDB's `count_if` is NULL where no condition is known, and a count should be 0.
        return query.replace("count_if(true AND ", "count_if("), query.replace("count_if(true AND ", "count_true(")

    def changing(self):
        """A query whose result follows its input at once."""
        return self.choose(self.joined, self.joined, self.ranked, self.summarised)()

    def framed(self):
        keys = self.choose("", "PARTITION BY k", "PARTITION BY g, ok")
        rows, span = self.choose(0, 2, 15), self.choose(1, 20, 200)
        frames = [
            "ORDER BY <ts>",
            "ORDER BY <ts>, id",
            f"ORDER BY <ts>, id DESC ROWS BETWEEN {rows} PRECEDING AND CURRENT ROW",
            f"ORDER BY <ts> RANGE BETWEEN INTERVAL '{span}' SECOND PRECEDING AND CURRENT ROW",
        ]
        calls = ["count(*)", "sum(x)", "avg(f)", "min(k)", "max(f)", "count(DISTINCT g)", "sum(g) FILTER (WHERE ok)"]
        columns = [f"{self.choose(*calls)} OVER ({keys} {self.choose(*frames)})" for _ in range(2)]
        columns.append(f"lag({self.choose('k', 'x, 2', 'f, 3, -1', 'u')}) OVER ({keys} ORDER BY <ts>, id)")
        columns.append(f"array_agg(id) OVER ({keys} ORDER BY <ts>, id ROWS 2 PRECEDING)")
        listed = ", ".join(f"{column} AS c{place}" for place, column in enumerate(self.rng.sample(columns, 3)))
        return both(f"SELECT id, {listed} FROM t{self.where()}")

    def windows(self, table="t"):
        size = f"INTERVAL '{self.size}' SECOND"
        start = f"time_bucket({size}, {TIME.format('')})"
        theirs = f"(SELECT *, {start} AS window_start, {start} + {size} AS window_end FROM {table})"
        return f"TABLE(TUMBLE(TABLE {table}, DESCRIPTOR(ts), {size}))", theirs

    def timed(self):
        """A query whose rows wait for the watermark."""
        self.size, (low, high) = self.choose(30, 120), sorted(self.rng.sample([-60, -5, 0, 1, 30], 2))
        key, kind = self.choose("a.k = b.k", "a.g = b.u.n", "a.id % 7 = b.id % 7"), self.choose(*KINDS)
        bounds = self.choose(
            f"<b.ts> BETWEEN <a.ts> + INTERVAL '{low}' SECOND AND <a.ts> + INTERVAL '{high}' SECOND",
            f"<a.ts> < <b.ts> - INTERVAL '{low}' SECOND AND <b.ts> < <a.ts> + INTERVAL '{high}' SECOND",
        )
        interval = f"t a {kind} JOIN t b ON {key} AND {bounds}{self.further()}"
        same_window = "a.window_start = b.window_start AND a.window_end = b.window_end"
        counts = "(SELECT window_start, window_end, k, count(*) AS n FROM {0} GROUP BY window_start, window_end, k)"
        rank = f"{self.choose('RANK', 'DENSE_RANK')}() OVER (PARTITION BY window_start, window_end ORDER BY n DESC)"
        form = self.choose(
            f"SELECT a.id, b.id AS other FROM {interval}",
            f"SELECT a.id, b.id AS other FROM {{0}} a {kind} JOIN {{0}} b ON {same_window} AND {key}{self.further()}",
            f"SELECT a.window_end, a.k, b.n FROM {counts} a {kind} JOIN {counts} b ON {same_window} AND a.n = b.n + 1",
            f"SELECT window_end, k, r FROM (SELECT *, {rank} AS r FROM {counts}) WHERE r <= 2",
            "SELECT id FROM {0} QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end, g ORDER BY id DESC) <= 2",
            f"WITH j AS (SELECT a.ts, b.g FROM t a JOIN t b ON {key} AND {bounds})"
            " SELECT window_end, count(*) AS n, sum(g) AS s FROM {1} GROUP BY window_start, window_end",
            None,
        )
        if form is None:
            return self.framed()
        return tuple(map(str.format, both(form), self.windows(), self.windows("j")))

    def ordered(self):
        order = f"{self.choose('x', 'f', 'k', 'lower(k)')} {self.choose('', 'DESC', 'DESC NULLS FIRST')}"
        cut = self.choose("", " LIMIT 7", " LIMIT 20 OFFSET 5", " LIMIT 0")
        return both(
            self.choose(
                f"SELECT id FROM {self.choose('t', 'c')} ORDER BY {order}, id{cut}",
                f"SELECT k, g, count(*) AS n FROM c GROUP BY k, g ORDER BY max(id) % 5 DESC, 1, g{cut}",
                f"SELECT id, k FROM t UNION ALL SELECT id, k FROM c ORDER BY k DESC, 1{cut}",
            )
        )
