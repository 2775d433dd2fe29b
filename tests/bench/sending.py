"""What sending to other systems costs. The servers are mocks in this process, whose CPU time is not counted."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import events
from support import COUNT, OUT, SCRATCH, Node, command, logs, measure, ratios, repeated, spread

ARCHIVE = SCRATCH / "archive"


@contextmanager
def bulk_api(delay: float = 0) -> Iterator[tuple[str, list[int]]]:
    """An Elasticsearch that stores nothing. It gives its address, and the number of documents in each request."""
    counts: list[int] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            count = self.rfile.read(int(self.headers["Content-Length"])).count(b"\n") // 2
            counts.append(count)
            time.sleep(delay)
            reply = b'{"errors":false,"items":[' + b",".join([b'{"index":{"status":201}}'] * count) + b"]}"
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", counts
        finally:
            server.shutdown()


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"{what}: expected {wanted}, found {found}")


def bulk(runs: int) -> None:
    paths = repeated(logs(), 3)
    variants: dict[str, Node] = {
        "a fixed index": {"index": "logs"},
        "an index for each day, and ids": {"index": "logs-{{ strftime(time, '%Y.%m.%d') }}", "id": "token"},
    }
    for name, options in variants.items():
        sent, written = [], []
        for _ in range(runs):
            with bulk_api() as (url, counts):
                sink: Node = {"type": "elasticsearch", "url": url, "compression": "none", **options}
                sent.append(measure(command(paths, [], {"out": sink})))
            expect("documents", sum(counts), len(paths) * COUNT)
            written.append(measure(command(paths, [], {"out": {"type": "file", "path": str(OUT)}})))
        print(
            f"elasticsearch with {name}: {ratios([cost.cpu for cost in sent], [cost.cpu for cost in written])} times"
            f" the CPU time of a file sink, in {spread([cost.mebibytes for cost in sent])} MiB"
        )


def concurrency(runs: int) -> None:
    count = 400_000
    listed = events.cached(SCRATCH / f"rows{count}.jsonl", lambda: events.requests(count))

    def seconds(in_flight: int, options: Node) -> float:
        with bulk_api(delay=0.1) as (url, counts):
            sink: Node = {"type": "elasticsearch", "url": url, "index": "logs", "compression": "none", **options}
            sink |= {"concurrency": in_flight, "batch": {"max_events": 2_000}}
            wall = measure(command([str(listed)], [], {"out": sink})).wall
        expect("documents", sum(counts), count)
        return wall

    variants: dict[str, Node] = {"without ids": {}, "with ids": {"id": "token"}}
    for name, options in variants.items():
        pairs = [(seconds(1, options), seconds(8, options)) for _ in range(runs)]
        gains = spread([one / eight for one, eight in pairs])
        print(f"{name}: 8 requests at a time give {gains} times the throughput of 1")


def archive(runs: int) -> None:
    def archived(codec: str, **options: object) -> tuple[float, float]:
        shutil.rmtree(ARCHIVE, ignore_errors=True)
        sink: Node = {"type": "archive", "to": str(ARCHIVE), "codec": codec, "compression": "zstd", **options}
        cost = measure(command([str(logs())], [], {"out": sink}, data_dir="data"))
        rows = duckdb.execute(f"SELECT count(*), count(DISTINCT id) FROM read_{codec}('{ARCHIVE}/**/*.*')")
        expect("rows", rows.fetchall(), [(COUNT, COUNT)])
        return cost.cpu, cost.mebibytes

    def by_duckdb() -> float:
        with duckdb.connect(config={"threads": 1}) as db:
            began = time.process_time()
            db.sql(f"COPY (FROM read_ndjson('{logs()}')) TO '{SCRATCH / 'peer.parquet'}' (COMPRESSION zstd)")
            return time.process_time() - began

    for codec in ("json", "parquet"):
        peaks = [archived(codec, partition="n={{ id % 1000 }}")[1] for _ in range(runs)]
        print(f"{codec} with 1,000 partitions open: {spread(peaks)} MiB")
    pairs = [(archived("parquet")[0], by_duckdb()) for _ in range(runs)]
    print(f"Parquet: {spread([own / peer for own, peer in pairs])} times DuckDB's CPU time")
    shutil.rmtree(ARCHIVE)
