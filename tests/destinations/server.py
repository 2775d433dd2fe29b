"""A real server on loopback, and the way to get its program."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import ENVIRONMENT, ROOT, until

PROGRAMS = Path(os.environ.get("HEADGATE_TEST_PROGRAMS", ROOT / "target/servers"))


def conda(package):
    """The folder of a package from conda-forge, which is installed at its first use."""
    folder = PROGRAMS / package.partition("=")[0]
    if not (folder / "installed").exists():
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", package], check=True)
        (folder / "installed").touch()
    return folder


class Server:
    """A subclass gives `command()` and `is_ready()`, and may prepare `self.folder` in `set_up()`.

    Use it in a `with` statement. Its data outlasts `kill()` and `start()`.
    """

    # Some servers refuse to run as root.
    user = None
    env = {}

    def __enter__(self):
        self.folder, self.process = Path(tempfile.mkdtemp(prefix="headgate-server-")), None
        self.user = self.user if os.geteuid() == 0 else None
        try:
            if self.user:
                shutil.chown(self.folder, self.user)
            self.set_up()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def set_up(self):
        pass

    def spawn(self, command):
        """Runs a program as the server's user, in its folder and in a process group of its own."""
        with (self.folder / "log").open("a") as log:
            options = {"cwd": self.folder, "env": ENVIRONMENT | self.env, "user": self.user, "stdout": log}
            return subprocess.Popen(command, stderr=subprocess.STDOUT, start_new_session=True, **options)

    def start(self):
        self.process = self.spawn(self.command())
        until(lambda: self.process.poll() is not None or self.is_ready(), seconds=600)
        assert self.process.poll() is None, (self.folder / "log").read_text()[-4000:]

    def kill(self, how=signal.SIGKILL):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, how)
            self.process.wait()
            self.process = None
