"""Each install runs the quickstart's pipeline, far from the checkout."""

import json
import re

from conftest import PROFILE, ROOT, shell

# The libraries are built once for both of Cargo's installs.
CARGO_INSTALL = (
    f"cargo install --locked --root . --target-dir {ROOT}/target/install --profile {PROFILE}"
    " --config profile.dev.debug=false"
)
QUICKSTART = ROOT / "configs/quickstart"


def runs_the_quickstart(binary, files, plugins, folder):
    logs = [json.loads(line) for line in (QUICKSTART / "access.jsonl").read_text().splitlines()]
    slow = [event for event in logs if event["status"] >= 500 or event["latency_ms"] > 400]
    flags = f"--plugin-dir {plugins} --listen 127.0.0.1:0 --socket s"
    printed = shell(f"{binary} run {files}/quickstart.yaml {flags} < {files}/access.jsonl", folder)
    expected = [{**event, "n": count, "version": 1} for count, event in enumerate(slow, 1)]
    assert expected and [json.loads(line) for line in printed.splitlines()] == expected


def runs_with_only_the_binary(folder):
    """The binary hands out the header that the plugin needs."""
    shell(f"cp {QUICKSTART}/* {ROOT}/plugins/tally/tally.c . && bin/headgate plugin new own --lang c", folder)
    [header] = folder.glob("own/**/headgate_plugin.h")
    shell(f"cc -shared -fPIC -I{header.parent} tally.c -o tally.so", folder)
    runs_the_quickstart("bin/headgate", ".", ".", folder)


def test_from_the_crates(tmp_path):
    members = json.loads(shell("cargo metadata --no-deps --format-version 1"))["packages"]
    names = [member["name"] for member in members if member["publish"] is None]
    packages = " ".join(f"-p {name}" for name in names)
    shell(f"cargo package --locked --allow-dirty --no-verify {packages} --target-dir {tmp_path}")
    shell("for crate in package/*.crate; do tar xf $crate; done", tmp_path)
    crates = {name: next(tmp_path.glob(f"{name}-[0-9]*")) for name in names}
    assert all((crate / "LICENSE").stat().st_size for crate in crates.values())
    assert all((crates[name] / "README.md").stat().st_size for name in ("headgate", "headgate-plugin"))
    daemon = crates.pop("headgate")
    # In place of the registry that they would be published to.
    patch = " ".join(f"--config 'patch.crates-io.{name}.path=\"{path}\"'" for name, path in crates.items())
    shell(f"cargo update {' '.join(crates)} {patch}", daemon)
    shell(f"{CARGO_INSTALL} --path {daemon} {patch}", tmp_path)
    runs_with_only_the_binary(tmp_path)


def test_from_git(tmp_path):
    shell(f"{CARGO_INSTALL} --git file://{ROOT} headgate", tmp_path)
    runs_with_only_the_binary(tmp_path)


def test_from_the_package(package, tmp_path):
    shell(f"dpkg-deb --raw-extract {package} .", tmp_path)
    runs_the_quickstart("usr/bin/headgate", "usr/share/headgate/quickstart", "usr/lib/headgate", tmp_path)
    shell("usr/bin/headgate check usr/share/headgate/examples/anomalies.yaml --plugin-dir usr/lib/headgate", tmp_path)
    shell("cc -shared -fPIC -Iusr/include usr/share/headgate/quickstart/tally.c -o tally.so", tmp_path)
    assert "exit status" in shell("zcat usr/share/man/man1/headgate.1.gz", tmp_path)
    assert (tmp_path / "DEBIAN/conffiles").read_text() == "/etc/headgate/daemon.yaml\n"
    complete = "COMP_WORDS=(headgate re); COMP_CWORD=1; _headgate headgate re headgate; echo ${COMPREPLY[@]}"
    assert (
        shell(f". usr/share/bash-completion/completions/headgate; {complete}", tmp_path)
        == "reload replay rewind restore results\n"
    )
    rating = shell("systemd-analyze security --offline=true lib/systemd/system/headgate.service", tmp_path)
    assert float(re.search(r"exposure level for headgate.service: ([\d.]+)", rating)[1]) <= 2.5
