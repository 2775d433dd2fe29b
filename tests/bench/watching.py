"""What watching a pipeline costs."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from support import BUILD, SCRATCH, SLOW, TOKEN, Daemon, Node, command, logs, repeated, running, spread
from websockets.sync.client import connect

SECONDS = 2
Watch = Callable[[Daemon], AbstractContextManager[None]]


@contextmanager
def page_and_tap(daemon: Daemon) -> Iterator[None]:
    """The page's requests without its drawing, since a browser runs on its user's machine."""
    is_over = threading.Event()

    def survey() -> None:
        address, headers = f"ws://127.0.0.1:{daemon.port}/v1/pipelines/bench/live", {"Authorization": f"Bearer {TOKEN}"}
        with connect(address, additional_headers=headers, proxy=None):
            while not is_over.is_set():
                for route in ("pipelines", "plugins", "pipelines/bench/variables"):
                    daemon.call("GET", f"/v1/{route}")
                is_over.wait(1)

    arguments = [str(BUILD / "headgate"), "tap", "step1", "--socket", str(SCRATCH / "socket")]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tap:
        page = threading.Thread(target=survey)
        page.start()
        yield
        is_over.set()
        page.join()
        tap.kill()


def throughput(view: bool, watch: Watch) -> float:
    step: Node = {"type": "filter", "where": SLOW, "view": view}
    with (
        running(command(repeated(logs(), 100), [step], {"out": {"type": "discard"}}, data_dir="data")) as daemon,
        watch(daemon),
    ):
        time.sleep(0.3)
        began, before = time.perf_counter(), daemon.taken("step1")
        time.sleep(SECONDS)
        return (daemon.taken("step1") - before) / (time.perf_counter() - began)


def watching(runs: int) -> None:
    """A filter at full speed, with a store. `view` keeps both of its ports, and so every event."""
    ways: list[tuple[bool, Watch]] = [
        (False, lambda _: nullcontext()),
        (False, page_and_tap),
        (True, lambda _: nullcontext()),
    ]
    rounds = [[throughput(view, watch) for view, watch in ways] for _ in range(runs)]
    for place, name in enumerate(["an open page and a tap", "view"], 1):
        print(f"{name}: {spread([one[place] / one[0] for one in rounds])} times the throughput")
