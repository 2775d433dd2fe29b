"""`strftime` and `strptime` give what Python and DuckDB give, wherever those two agree."""

import random
from datetime import UTC, datetime, timedelta

import duckdb
from support import run_finite

FORMATS = [
    "%Y-%m-%d %H:%M:%S.%f",
    "%d/%b/%Y:%H:%M:%S",
    "%y%m%d%H%M",
    "%Y-%m-%d-%H",
    "%Y-%m",
    "%A, %d %B %Y %I:%M %p",
    "%a %Y %j %S,%f",
    "%Y %U %w",
    "%Y %W %w",
    "%G-W%V-%u",
    "%H:%M 100%%",
]


def test_each_format_writes_and_reads_as_in_python_and_duckdb(tmp_path):
    rng, events, expected = random.Random(0), [], []
    with duckdb.connect() as db:
        for form in FORMATS:
            for _ in range(40):
                at = datetime(1960, 1, 1) + timedelta(microseconds=rng.randrange(110 * 365 * 86_400 * 10**6))
                text = at.strftime(form)
                read = datetime.strptime(text, form)
                theirs = db.execute(f"SELECT strftime(?, '{form}'), strptime(?, '{form}')", [at, text]).fetchone()
                assert theirs == (text, read)
                events.append({"id": len(events), "ts": at.isoformat() + "Z", "form": form, "written": text})
                expected.append((text, read.replace(tzinfo=UTC)))
    query = "SELECT id, strftime(ts, form) AS written, strptime(written, form) AS parsed FROM t"
    [rows] = run_finite(tmp_path / "run", events, [query])
    rows.sort(key=lambda row: row["id"])
    assert [(row["written"], datetime.fromisoformat(row["parsed"])) for row in rows] == expected
