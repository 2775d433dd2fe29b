"""Nexmark's 23 questions about an auction site. A name in braces is a window, which each system spells its way."""

from dataclasses import dataclass


@dataclass
class Query:
    title: str
    sql: str
    # A file takes no updates, so Flink runs these in batch mode, where it also gives only the final rows.
    has_updates: bool = False
    # For an answer that depends on the clock: a query over it, as `answer`, whose rows do not.
    invariant: str | None = None


def price_bands(counted: str, name: str) -> str:
    """A count of all bids, and one each for the cheap, the middling and the dear."""
    bands = {"cheap": "price < 10000", "middling": "price >= 10000 AND price < 1000000", "dear": "price >= 1000000"}
    filtered = (f"count({counted}) FILTER (WHERE {band}) AS {label}_{name}" for label, band in bands.items())
    return ", ".join([f"count({counted}) AS {name}", *filtered])


DAY, MINUTE = "DATE_FORMAT(ts, 'yyyy-MM-dd')", "DATE_FORMAT(ts, 'HH:mm')"
BID = "auction, bidder, price, channel, url, ts, extra"
WINDOW = "window_start, window_end"
STATISTICS = ", ".join(
    [price_bands("*", "bids"), price_bands("DISTINCT bidder", "bidders"), price_bands("DISTINCT auction", "auctions")]
)
WHILE_OPEN = "auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires"
BEST_FIRST = "ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place"
BIDS_BY_WINDOW = f"SELECT {WINDOW}, auction, count(*) AS bids FROM {{bid_hops}} GROUP BY {WINDOW}, auction"

QUERIES = [
    Query("Pass on", "SELECT auction, bidder, price, ts, extra FROM bid"),
    Query(
        "Convert the currency",
        "SELECT auction, bidder, CAST(0.908 AS DECIMAL(4, 3)) * price AS euros, ts, extra FROM bid",
    ),
    Query("Select auctions", "SELECT auction, price FROM bid WHERE mod(auction, 123) = 0"),
    Query(
        "Local sellers",
        "SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id "
        "WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')",
    ),
    Query(
        "Mean closing price by category",
        "SELECT category, avg(CAST(closing AS DOUBLE)) AS mean FROM "
        f"(SELECT a.id, a.category, max(b.price) AS closing FROM {WHILE_OPEN} GROUP BY a.id, a.category) "
        "GROUP BY category",
        has_updates=True,
    ),
    Query(
        "Hot items",
        f"SELECT n.auction, n.bids FROM ({BIDS_BY_WINDOW}) n JOIN "
        f"(SELECT {WINDOW}, max(bids) AS most FROM ({BIDS_BY_WINDOW}) GROUP BY {WINDOW}) m "
        "ON n.window_start = m.window_start AND n.window_end = m.window_end AND n.bids >= m.most",
    ),
    Query(
        "Mean of each seller's last ten sales",
        "SELECT seller, avg(CAST(price AS DOUBLE)) OVER "
        "(PARTITION BY seller ORDER BY ts ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean "
        f"FROM (SELECT a.seller, b.price, b.ts, {BEST_FIRST} FROM {WHILE_OPEN}) WHERE place = 1",
        has_updates=True,
    ),
    Query(
        "Highest bid of each window",
        "SELECT b.auction, b.price, b.bidder, b.ts, b.extra FROM bid b JOIN "
        f"(SELECT max(price) AS highest, window_time AS ending FROM {{bid_tens}} GROUP BY {WINDOW}, window_time) w "
        "ON b.price = w.highest AND b.ts BETWEEN w.ending - INTERVAL '10' SECOND AND w.ending",
    ),
    Query(
        "New people who sell",
        f"SELECT p.id, p.name, p.window_start AS since FROM "
        f"(SELECT id, name, {WINDOW} FROM {{person_tens}} GROUP BY id, name, {WINDOW}) p JOIN "
        f"(SELECT seller, {WINDOW} FROM {{auction_tens}} GROUP BY seller, {WINDOW}) a "
        "ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end",
    ),
    Query(
        "Winning bids",
        "SELECT id, item, description, reserve, expires, seller, category, extra, bidder, price, ts, bid_extra FROM "
        "(SELECT a.id, a.item, a.description, a.reserve, a.expires, a.seller, a.category, a.extra, "
        f"b.bidder, b.price, b.ts, b.extra AS bid_extra, {BEST_FIRST} FROM {WHILE_OPEN}) WHERE place = 1",
        has_updates=True,
    ),
    Query("Label by day and minute", f"SELECT auction, bidder, price, ts, extra, {DAY} AS dt, {MINUTE} AS hm FROM bid"),
    Query(
        "Sessions of bidders",
        f"SELECT bidder, count(*) AS bids, window_start AS began, window_end AS ended FROM {{bid_sessions}} "
        f"GROUP BY bidder, {WINDOW}",
    ),
    Query(
        "Windows by the clock",
        f"SELECT bidder, count(*) AS bids FROM {{bid_arrivals}} GROUP BY bidder, {WINDOW}",
        invariant="SELECT bidder, sum(bids) FROM answer GROUP BY bidder",
    ),
    Query(
        "Look up a label",
        "SELECT b.auction, b.bidder, b.price, b.ts, l.label FROM bid b JOIN {labels} l ON mod(b.auction, 10000) = l.id",
    ),
    Query(
        "Calculate",
        "SELECT auction, bidder, CAST(0.908 AS DECIMAL(4, 3)) * price AS euros, "
        "CASE WHEN HOUR(ts) BETWEEN 8 AND 18 THEN 'day' WHEN HOUR(ts) <= 6 OR HOUR(ts) >= 20 THEN 'night' "
        "ELSE 'other' END AS shift, ts, extra, char_length(extra) - char_length(replace(extra, 'c', '')) AS cs "
        "FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000",
    ),
    Query("Statistics by day", f"SELECT {DAY} AS dt, {STATISTICS} FROM bid GROUP BY {DAY}", has_updates=True),
    Query(
        "Statistics by channel",
        f"SELECT channel, {DAY} AS dt, max({MINUTE}) AS hm, {STATISTICS} FROM bid GROUP BY channel, {DAY}",
        has_updates=True,
    ),
    Query(
        "Statistics by auction",
        f"SELECT auction, {DAY} AS dt, {price_bands('*', 'bids')}, min(price) AS lowest, max(price) AS highest, "
        f"avg(CAST(price AS DOUBLE)) AS mean, sum(price) AS total FROM bid GROUP BY auction, {DAY}",
        has_updates=True,
    ),
    Query(
        "Each bidder's last bid",
        f"SELECT {BID} FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) AS place "
        "FROM bid) WHERE place = 1",
        has_updates=True,
    ),
    Query(
        "Ten best bids",
        f"SELECT {BID}, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, ts) "
        "AS place FROM bid) WHERE place <= 10",
        has_updates=True,
    ),
    Query(
        "Bids with their auction",
        "SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra, a.item, a.description, a.opening, "
        "a.reserve, a.ts AS opened, a.expires, a.seller, a.category, a.extra AS auction_extra "
        "FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10",
    ),
    Query(
        "Find the channel's id",
        "SELECT auction, bidder, price, channel, CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' "
        "WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3' ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END "
        "AS channel_id FROM bid WHERE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) <> '' "
        "OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')",
    ),
    Query(
        "Split the URL",
        "SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS dir1, SPLIT_INDEX(url, '/', 4) AS dir2, "
        "SPLIT_INDEX(url, '/', 5) AS dir3 FROM bid",
    ),
]

# Joins of all bids, for the memory that they take. Only the last has no bound in time.
JOINS = {
    "interval join": "SELECT b.price, a.item FROM bid b JOIN auction a "
    "ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '3' SECOND",
    "window join": "SELECT b.price, a.item FROM {bid_tens} b JOIN {auction_tens} a "
    "ON b.auction = a.id AND b.window_start = a.window_start AND b.window_end = a.window_end",
    "regular join": "SELECT b.price, a.item FROM bid b JOIN auction a ON b.auction = a.id",
}
