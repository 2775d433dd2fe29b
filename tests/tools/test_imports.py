"""No two files of a crate import each other, directly or by way of others. The compiler checks that only for crates."""

import graphlib
import re
from pathlib import Path

import pytest

DAEMON = Path(__file__).resolve().parents[2] / "daemon"
CRATES = [DAEMON / "src", *sorted(DAEMON.glob("*/src"))]
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)


def code_of(file):
    """A file without its comments, strings and unit tests."""
    text = re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", file.read_text(), flags=re.MULTILINE)[0]
    return re.sub(r"""//[^\n]*|\(in [\w:]+\)|'\\?"'|r#".*?"#|"(?:\\.|[^"\\])*\"""", "", text, flags=re.DOTALL)


def paths_in(tree):
    """The paths that a `use` names, such as `a::b` and `a::c` for `a::{b, c}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(items) + tree[group.end() :]
    return [tuple(path.split(" as ")[0].strip().split("::")) for path in tree.split(",")]


def imports_of(source):
    """For each module of a crate, the modules that define what it uses."""
    modules = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = code_of(file)

    def home(module, path):
        first, *rest = path or ("",)
        if first in ("crate", "super", "self"):
            return home({"crate": (), "super": module[:-1], "self": module}[first], rest)
        if (*module, first) in modules:
            return home((*module, first), rest)
        imported = (path for _, tree in USE.findall(modules[module]) for path in paths_in(tree))
        origin = next((path for path in imported if path[-1] == first and is_own(module, path)), None)
        return home(module, origin) if origin else module

    def is_own(module, path):
        return path[0] in ("crate", "super", "self") or (*module, path[0]) in modules

    def used_by(module):
        imported = [path for public, tree in USE.findall(modules[module]) if not public for path in paths_in(tree)]
        inline = [tuple(path.split("::")) for path in re.findall(r"\w+(?:::\w+)+", USE.sub("", modules[module]))]
        return {home(module, path) for path in imported + inline if is_own(module, path)} - {module}

    return {module: used_by(module) for module in modules}


def circle_in(source):
    try:
        graphlib.TopologicalSorter(imports_of(source)).prepare()
    except graphlib.CycleError as error:
        return " <- ".join("::".join(module) or "crate" for module in error.args[1])
    return None


@pytest.mark.parametrize("source", CRATES, ids=lambda source: source.parent.name)
def test_no_files_import_each_other(source):
    assert circle_in(source) is None


def test_a_circle_through_a_reexport_is_found(tmp_path):
    (tmp_path / "lib.rs").write_text("mod a;\nmod b;\npub use a::A;\n")
    (tmp_path / "a.rs").write_text("pub struct A(crate::b::B);\n")
    (tmp_path / "b.rs").write_text("use super::{A};\npub struct B;\n")
    assert circle_in(tmp_path) in ("a <- b <- a", "b <- a <- b")
