"""Seeded random queries over the table `t`, each in Headgate's SQL and in DuckDB's."""

import random


class Maker:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def pick(self, depth, leaves, forms):
        """A form's N, S and B are a number, a string and a condition."""
        form = self.rng.choice(leaves if depth == 0 or self.rng.random() < 0.3 else forms)
        makers = {"N": self.number, "S": self.string, "B": self.condition}
        return "".join(makers[part](depth - 1) if place % 2 else part for place, part in enumerate(form.split("@")))

    def number(self, depth=2):
        forms = [
            "(@N@ + @N@)",
            "(@N@ - @N@)",
            "(@N@ * g)",
            "(@N@ / 4)",
            "abs(@N@)",
            "coalesce(@N@, @N@)",
            "length(@S@)",
        ]
        forms += ["CASE WHEN @B@ THEN @N@ ELSE @N@ END", "nullif(@N@, 1)", "(x % 7)", "floor(f)"]
        return self.pick(depth, ["x", "g", "f", "id", "u.n", "3", "(-2)"], forms)

    def string(self, depth=2):
        forms = ["lower(@S@)", "upper(@S@)", "(@S@ || @S@)", "coalesce(@S@, 'none')", "substring(@S@, 2, 2)"]
        forms += ["CASE WHEN @B@ THEN @S@ ELSE 'else' END", "replace(@S@, 'a', 'xy')", "CAST(g AS VARCHAR)"]
        return self.pick(depth, ["k", "k", "u.c", "'it''s'"], forms)

    def condition(self, depth=2):
        forms = ["(@N@ > @N@)", "(@N@ <= @N@)", "(@S@ = @S@)", "(@S@ <> @S@)", "(@B@ AND @B@)", "(@B@ OR @B@)"]
        forms += ["(NOT @B@)", "(@N@ IS NULL)", "(@S@ LIKE '%a%')", "(g IN (1, 3))", "(@N@ BETWEEN -9 AND 20)"]
        return self.pick(depth, ["ok", "(id % 3 > 0)", "(f > 0)"], forms)

    def key(self):
        return self.rng.choice(["k", "g", "ok", "u.c", "(id % 5)", self.string(1), self.condition(1) + " IS NULL"])

    def keys(self):
        return list(dict.fromkeys(key for key in (self.key() for _ in range(self.rng.randrange(3))) if key[0] != "'"))

    def aggregates(self):
        def one():
            number, string = self.number(1), self.string(1)
            calls = ["count(*)", f"count({number})", f"count(DISTINCT {string})", f"count(DISTINCT {number})"]
            calls += [f"sum({number})", f"avg({number})", f"min({number})", f"max({number})", f"max({string})"]
            call = self.rng.choice(calls)
            return f"{call} FILTER (WHERE {self.condition(1)})" if self.rng.random() < 0.2 else call

        return [f"{one()} AS a{place}" for place in range(self.rng.randint(1, 4))]

    def where(self):
        return f" WHERE {self.condition()}" if self.rng.random() < 0.5 else ""

    def having(self):
        return self.rng.choice(["", "", " HAVING count(*) > 3", " HAVING count(*) % 2 = 1", " HAVING sum(g) < 40"])

    def projection(self):
        return f"SELECT id, {self.number()} AS n, {self.string()} AS s, {self.condition()} AS b FROM t{self.where()}"

    def grouped(self):
        keys = self.keys()
        columns = [f"{key} AS k{place}" for place, key in enumerate(keys)] + self.aggregates()
        spelt = self.rng.choice(
            [keys, [f"k{place}" for place in range(len(keys))], [f"{n + 1}" for n in range(len(keys))]]
        )
        group_by = f" GROUP BY {', '.join(spelt)}" if keys else ""
        return f"SELECT {', '.join(columns)} FROM t{self.where()}{group_by}{self.having()}"

    def regrouped(self):
        inner = (
            f"SELECT {self.key()} AS a, id % 11 AS b, count(*) AS n, sum(x) AS s FROM t GROUP BY 1, 2{self.having()}"
        )
        calls = "count(*) AS c, sum(s) AS total, min(s) AS low, max(n) AS high, count(DISTINCT n) AS d, avg(n) AS mean"
        tail = self.rng.choice(
            ["FROM c", "FROM c WHERE n > 2", ", n % 3 AS r FROM c GROUP BY r", ", a FROM c GROUP BY a"]
        )
        return f"WITH c AS ({inner}) SELECT {calls} {tail}"

    def deduplicated(self):
        keys = self.keys()
        order = f"{self.rng.choice(['x', 'f', 'k', 'g'])} {self.rng.choice(['ASC', 'DESC', 'DESC NULLS FIRST'])}, id"
        rank = f"ROW_NUMBER() OVER ({'PARTITION BY ' + ', '.join(keys) if keys else ''} ORDER BY {order})"
        forms = [
            f"SELECT id, x FROM (SELECT *, {rank} AS r FROM t{self.where()}) WHERE r = 1",
            f"SELECT id, k FROM t{self.where()} QUALIFY {rank} = 1",
            f"SELECT count(*) AS n, max(x) AS top FROM (SELECT id, x, {rank} AS r FROM t) WHERE r <= 1 AND id > 5",
        ]
        return self.rng.choice(forms)

    def united(self):
        sides = f"SELECT k, {self.number(1)} AS n FROM t{self.where()} UNION ALL SELECT u.c, g FROM t"
        return self.rng.choice([sides, f"SELECT k, count(n) AS c, sum(n) AS s FROM ({sides}) AS both_ GROUP BY k"])

    def unwindowed(self):
        query = self.rng.choice(
            [self.projection, self.grouped, self.grouped, self.regrouped, self.deduplicated, self.united]
        )()
        return query, query

    def windowed(self):
        keys, slide, kind = self.keys(), self.rng.choice([5, 30, 60]), self.rng.choice(["TUMBLE", "HOP", "SESSION"])
        size, every, at = (
            slide * (3 if kind == "HOP" else 1),
            f"INTERVAL '{slide}' SECOND",
            "CAST(CAST(ts AS TIMESTAMPTZ) AS TIMESTAMP)",
        )
        partition = f"PARTITION BY ({', '.join(keys)})" if keys and kind == "SESSION" else ""
        lengths = f"{every}, INTERVAL '{size}' SECOND" if kind == "HOP" else every
        ours = f"TABLE({kind}(TABLE t {partition}, DESCRIPTOR(ts), {lengths}))"
        if kind == "SESSION":
            by = f"PARTITION BY {', '.join(keys)}" if keys else ""
            breaks = f"SELECT *, {at} AS at_, coalesce(at_ - lag(at_) OVER ({by} ORDER BY at_, id) > {every}, true) AS new FROM t"
            numbered = f"SELECT *, count(*) FILTER (new) OVER ({by} ORDER BY at_, id) AS session FROM ({breaks})"
            whole = f"OVER (PARTITION BY {', '.join([*keys, 'session'])})"
            theirs = f"(SELECT *, min(at_) {whole} AS window_start, max(at_) {whole} + {every} AS window_end FROM ({numbered}))"
        else:
            start = f"time_bucket({every}, {at}) - back * {every} AS window_start"
            theirs = f"(SELECT t.*, {start}, window_start + INTERVAL '{size}' SECOND AS window_end FROM t, range({size // slide}) r(back))"
        columns = (
            ["window_start", "window_end"]
            + [f"{key} AS k{place}" for place, key in enumerate(keys)]
            + self.aggregates()
        )
        tail = f"{self.where()} GROUP BY {', '.join(['window_start', 'window_end', *keys])}{self.having()}"
        return tuple(f"SELECT {', '.join(columns)} FROM {table}{tail}" for table in (ours, theirs))
