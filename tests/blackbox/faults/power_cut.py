"""Takes back what was not synced in the folder $MODELLED_DISK. Its arguments are the built `disk.c` and a seed."""

import ctypes
import os
import random
import shutil
import sys
from pathlib import Path

DISK = Path(os.environ["MODELLED_DISK"])
SYNCED = DISK.with_suffix(".synced")
MODEL, RNG = ctypes.CDLL(sys.argv[1]), random.Random(sys.argv[2])


def identify(path: Path) -> str:
    file, name = os.open(path, os.O_PATH), ctypes.create_string_buffer(64)
    MODEL.identify(file, name)
    os.close(file)
    return name.value.decode()


def sync(path: Path, with_content: bool) -> str:
    """Records the names of a folder and all below it as synced, and with `with_content` the files too."""
    name = identify(path)
    if path.is_dir():
        (SYNCED / name).write_text("".join(f"{sync(entry, with_content)} {entry.name}\n" for entry in path.iterdir()))
    elif with_content:
        shutil.copy(path, SYNCED / name)
    return name


def surviving(synced: bytes, written: bytes) -> bytes:
    """What was synced, all that was written, a part of an append, or zeros in its place."""
    outcome, is_append = RNG.randrange(5), written.startswith(synced)
    if outcome == 0:
        return written
    if outcome == 1 and is_append:
        return written[: RNG.randint(len(synced), len(written))]
    if outcome == 2 and is_append:
        return synced.ljust(len(written), b"\0")
    return synced


def rebuild(name: str, path: Path) -> None:
    content = (SYNCED / name).read_bytes() if (SYNCED / name).exists() else b""
    if name.startswith("d"):
        path.mkdir()
        for line in content.decode().splitlines():
            inner, entry = line.split(" ", 1)
            rebuild(inner, path / entry)
    elif (SYNCED / f"{name}.link").exists():
        path.hardlink_to(SYNCED / f"{name}.link")
        path.write_bytes(surviving(content, path.read_bytes()))


# A file system's journal may have saved the changes of names without being asked to.
root = sync(DISK, with_content=False) if RNG.random() < 0.5 else identify(DISK)
shutil.rmtree(DISK)
rebuild(root, DISK)
shutil.rmtree(SYNCED)
SYNCED.mkdir()
sync(DISK, with_content=True)
