"""SeaweedFS as an S3 server that checks signatures, and a small client for it."""

import hashlib
import hmac
import json
import urllib.request
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from harness import HTTP, free_port
from server import Server, conda

REGION = "us-east-1"


class SeaweedFS(Server):
    access_key_id = "key-of-the-tests"
    secret_access_key = "secret-of-the-tests"
    ports = {}

    def set_up(self):
        self.program = conda("seaweedfs=4.18") / "bin/weed"
        names = [f"{part}.{port}" for part in ["s3", "master", "volume", "filer"] for port in ["port", "port.grpc"]]
        ports = set()
        while len(ports) < len(names):
            ports.add(free_port())
        self.ports = dict(zip(names, ports, strict=True))
        self.port = self.ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        key = {"accessKey": self.access_key_id, "secretKey": self.secret_access_key}
        identity = {"name": "tests", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def kill(self, *arguments):
        super().kill(*arguments)
        # SeaweedFS keeps a socket for each gRPC port in /tmp, whatever its folder is.
        for name, port in self.ports.items():
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def command(self):
        return [
            *[self.program, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
            *["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", f"-s3.localSocket={self.folder}/s3.sock"],
            *[f"-filer.localSocket={self.folder}/filer.sock", "-master.peers=none"],
            # Each bucket takes volumes of its own.
            *["-master.volumeSizeLimitMB=64", "-volume.max=2000", "-volume.minFreeSpace=0"],
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]

    def is_ready(self):
        """The S3 port answers before the volume server has joined, so only a stored object shows readiness."""
        try:
            self.put("ready", "ready", b"ready" * 1_000)
            return bool(self.get("ready", "ready"))
        except OSError:
            return False

    def options(self, **changes):
        """The `s3` option of a node."""
        keys = {"access_key_id": self.access_key_id, "secret_access_key": self.secret_access_key}
        return {"endpoint": self.endpoint, "region": REGION, **keys, **changes}

    def call(self, method, path, body=b"", query=None):
        """The body of the answer to a signed request."""
        now = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
        path, digest = quote(path), hashlib.sha256(body).hexdigest()
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted((query or {}).items()))
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
        signed, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
        canonical = [method, path, query, *(f"{name}:{value}" for name, value in headers.items()), "", signed, digest]
        message = ["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(canonical).encode()).hexdigest()]
        signature = f"AWS4{self.secret_access_key}".encode()
        for part in [*scope.split("/"), "\n".join(message)]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"Credential={self.access_key_id}/{scope}, SignedHeaders={signed}, Signature={signature.hex()}"
        headers |= {"authorization": f"AWS4-HMAC-SHA256 {proof}", "content-type": "application/octet-stream"}
        request = urllib.request.Request(f"{self.endpoint}{path}?{query}", body or None, headers, method=method)
        with HTTP.open(request, timeout=60) as answer:
            return answer.read()

    def create_bucket(self, bucket):
        self.call("PUT", f"/{bucket}")

    def put(self, bucket, key, body):
        """SeaweedFS makes a missing bucket."""
        self.call("PUT", f"/{bucket}/{key}", body)

    def get(self, bucket, key):
        return self.call("GET", f"/{bucket}/{key}")

    def delete(self, bucket, key):
        self.call("DELETE", f"/{bucket}/{key}")

    def keys(self, bucket, prefix=""):
        found, query = [], {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.call("GET", f"/{bucket}", query=query))
            found += [key.text for key in page.findall("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return sorted(found)
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")
