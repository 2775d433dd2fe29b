"""Cleans a table of requests with pandas: the good rows, the rejects and a chart leave by three ports."""

from html import escape

import pandas as pd
from headgate_plugin import Event, PortOutput, Results, TableOperator

REQUIRED = ["service", "status", "latency_ms"]


class Report(TableOperator):
    version = "1.0.0"
    options_schema = {"properties": {"quantile": {"type": "number", "minimum": 0, "maximum": 1, "default": 0.95}}}
    outputs = {
        "out": {"label": "Cleaned", "schema": {"service": "string", "status": "int", "latency_ms": "float"}},
        "rejects": {"label": "Rejects"},
        "chart": {"label": "Latency", "kind": "visualization"},
    }

    def process_table(self, rows: list[Event], port: str) -> Results:
        # As objects, the columns that are not cleaned keep their values: 7 does not become 7.0 beside a gap.
        table = pd.DataFrame(rows, dtype=object)
        table = table.reindex(columns=list(dict.fromkeys([*table.columns, *REQUIRED])))
        table["service"] = table["service"].astype("string").str.strip().str.lower()
        for column in ("status", "latency_ms"):
            table[column] = pd.to_numeric(table[column], errors="coerce")

        reasons = pd.Series("", index=table.index)
        reasons[~table["latency_ms"].between(0, 1e9)] = "latency_ms is not a duration"
        reasons[~table["status"].isin(range(100, 600))] = "status is not an HTTP status"
        reasons[table["service"].fillna("") == ""] = "service is missing"

        cleaned = table[reasons == ""].astype({"status": int})
        yield cleaned
        yield PortOutput([{**row, "reason": why} for row, why in zip(rows, reasons, strict=True) if why], "rejects")
        latencies = cleaned.groupby("service")["latency_ms"].quantile(self.options["quantile"])
        self.state["latencies"] = latencies.nlargest(20).to_dict()

    def finish(self) -> Results:
        title = f"Latency by service, percentile {self.options['quantile'] * 100:g}"
        yield PortOutput({"html-content": bar_chart(title, self.state.get("latencies", {}))}, "chart")


def bar_chart(title: str, milliseconds: dict[str, float]) -> str:
    scale = 400 / max([1, *milliseconds.values()])
    bars = "".join(
        f'<g transform="translate(130 {place * 30})"><text x="-10" y="16" text-anchor="end">{escape(name)}</text>'
        f'<rect width="{value * scale:.1f}" height="22" rx="3" fill="#2f80c8"/>'
        f'<text x="{value * scale + 8:.1f}" y="16">{value:,.0f} ms</text></g>'
        for place, (name, value) in enumerate(milliseconds.items())
    )
    return f'<h3>{title}</h3><svg viewBox="0 0 620 {len(milliseconds) * 30}" fill="currentColor">{bars}</svg>'
