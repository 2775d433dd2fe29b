"""Apicurio Registry, through its copy of Confluent's interface."""

import subprocess

from harness import answers, free_port
from server import PROGRAMS, Server

VERSION = "2.3.1.Final"


def program():
    folder = PROGRAMS / "apicurio"
    jar = folder / f"apicurio-registry-app-{VERSION}-runner.jar"
    if not jar.exists():
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        fetch = ["mvn", "--batch-mode", "--quiet", "dependency:copy", artifact, f"-DoutputDirectory={folder}"]
        subprocess.run(fetch, check=True)
        subprocess.run(["tar", "-xzf", *folder.glob("*.tar.gz")], cwd=folder, check=True)
    return jar


class Apicurio(Server):
    def set_up(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/apis/ccompat/v6"

    def command(self):
        listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"]
        return ["java", "-Xmx384m", "-XX:TieredStopAtLevel=1", *listen, "-jar", program()]

    def is_ready(self):
        return answers(f"{self.url}/subjects")
