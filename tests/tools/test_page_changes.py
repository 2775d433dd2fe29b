"""The web page in Chromium, while the pipeline is changed."""

import json
import subprocess

from conftest import card, picture, until, visit
from playwright.sync_api import expect

GATE = """
daemon: {data_dir: data}
variables: {most: 1}
sources: {logs: {type: file, path: in, follow: true}, t: {type: tick, every: 10ms}}
operators:
  gate: {type: script, from: logs, script: 'assert!(int!(.id) <= $most)'}
  stamp: {type: map, from: t, set: {version: 1}}
sinks: {out: {type: discard, from: [gate, stamp]}}
"""


def save(daemon, config):
    (daemon.folder / "p.yaml").write_text(config)
    daemon.cli("reload")


def values(daemon, name):
    return [one["value"] for one in daemon.get("pipelines/p/variables") if one["name"] == name]


def test_the_err_tab_opens_on_the_newest_and_replays(page, daemon):
    (daemon.folder / "in").write_text("".join(f'{{"id": {number}}}\n' for number in range(122)))
    visit(page, daemon, GATE)
    card(page, "gate").click()
    page.get_by_role("tab", name="err").click()
    rows = page.locator(".sheet tbody tr")
    expect(rows.last).to_contain_text('{"id": 121}'.replace(" ", ""))
    expect(rows.last).to_be_in_viewport()
    page.get_by_role("button", name="Previous").click()
    expect(rows.first.locator("th")).to_have_text("21")
    expect(rows.first).to_be_in_viewport()
    daemon.cli("set", "most=120", "--for", "1h")
    expect(page.locator(".variable small")).to_contain_text("; ends ")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Replay").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("Replayed: 120. Kept now: 1.")
    expect(rows).to_have_count(1)


def test_the_overview_has_the_history_the_last_shadow_run_and_a_banner(page, daemon):
    (daemon.folder / "in").write_text("")
    visit(page, daemon, GATE)
    (daemon.folder / "next.yaml").write_text(GATE.replace("version: 1", "version: 2"))
    try:
        daemon.cli("shadow", daemon.folder / "next.yaml", "--events", "5")
    except subprocess.CalledProcessError as different:
        assert "different" in different.stdout
    expect(page.locator(".compared td")).to_contain_text(["changed", "version", "", "1", "2"])
    save(daemon, GATE.replace("version: 1", "version: 2"))
    daemon.cli("rollback", "--reason", "<b>wrong</b>")
    expect(page.locator(".history li").first).to_contain_text("<b>wrong</b>")
    expect(page.locator("#banner")).to_contain_text("differs from the files, because a rollback holds")
    (daemon.folder / "p.yaml").write_text(GATE.replace("map", "mop"))
    page.get_by_text("The last reload was refused").click()
    expect(page.locator("#banner pre")).to_contain_text("unknown operator type `mop`")
    picture(page, "changes")
    save(daemon, GATE)
    expect(page.locator("#banner")).to_be_empty()


def test_errors_show_without_a_data_dir_and_from_another_pipeline(page, daemon):
    (daemon.folder / "in").write_text("plain\n" * 500)
    (daemon.folder / "q.yaml").write_text("sources: {logs: {type: file, path: in, follow: true}}")
    daemon.start("sources: {t: {type: tick, view: true}}", "q.yaml")
    page.goto(daemon.cli("ui").strip())
    verdict = page.get_by_role("status")
    expect(verdict).to_contain_text("the pipeline q: logs sent 500 of 500 events to err")
    verdict.get_by_role("button", name="Show").click()
    expect(verdict).to_contain_text("Nothing is coming out")
    verdict.get_by_role("button", name="Show").click()
    page.get_by_role("tab", name="err").click()
    expect(page.locator(".sheet tbody tr").first).to_contain_text("in:500")


def test_setting_a_value_keeps_secrets_and_line_ends_and_reaches_every_node(page, daemon):
    daemon.env["SECRET"] = "hunter2"
    variables = {"limits": {"acme": 5, "key": "${env:SECRET}"}, "text": "a\nb", "n": 1}
    node = {"type": "map", "from": "t", "set": {"a": "$limits", "b": "$text", "c": "$n"}}
    config = {"variables": variables, "sources": {"t": {"type": "tick"}}, "operators": {"m": node, "o": node}}
    visit(page, daemon, json.dumps(config))
    limits, text, number = (page.get_by_label(f"${name}") for name in variables)
    expect(limits).to_have_value('{"acme":5,"key":"${env:SECRET}"}')
    limits.fill(limits.input_value().replace("5", "6"))
    limits.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("holds a secret")
    text.fill(text.input_value() + "c")
    text.press("Enter")
    until(lambda: values(daemon, "text") == ["a\nbc"] * 2)
    daemon.cli("set", "n=2", "--node", "o")
    expect(page.locator(".variable small").nth(1)).to_contain_text("other nodes differ")
    number.press("Enter")
    until(lambda: values(daemon, "n") == [1, 1])
    assert values(daemon, "limits") == [variables["limits"]] * 2


def test_a_reload_and_a_restart_leave_the_view_as_it_is(page, daemon):
    config = GATE.replace("daemon: {data_dir: data}", "")
    visit(page, daemon, config)
    card(page, "stamp").click()
    card(page, "gate").click()
    page.get_by_role("button", name="Zoom in").click()
    zoom, field = page.locator("#canvas").evaluate("canvas => canvas.style.scale"), page.get_by_label("$most")
    field.fill("77")
    config = config.replace("operators:", "operators:\n  first: {type: map, from: t}").replace("<=", "<")
    save(daemon, config)
    expect(card(page, "first")).to_be_visible()
    expect(field).to_have_value("77")
    expect(field).to_be_focused()
    assert page.locator("#canvas").evaluate("canvas => canvas.style.scale") == zoom
    daemon.stop()
    daemon.start(config)
    expect(page.locator("h2:visible")).to_contain_text("[4]")
    expect(page.locator(".about")).to_contain_text("gate")
    page.go_back()
    expect(page.locator(".about")).to_contain_text("stamp")


def test_samples_end_with_their_tab_and_parallel_links_stay_apart(page, daemon):
    routes = {f"r{number}": "true" for number in range(8)}
    operators = {"r": {"type": "route", "from": "t", "all": True, "routes": routes}}
    sinks = {"out": {"type": "discard", "from": ["r.r0", "r.r1"]}}
    visit(
        page,
        daemon,
        json.dumps({"sources": {"t": {"type": "tick", "every": "20ms"}}, "operators": operators, "sinks": sinks}),
    )
    card(page, "r").click()
    for port in routes:
        page.get_by_role("tab", name=port).click()
        page.get_by_role("button", name="Sample live events").click()
        expect(page.locator(".sheet thead")).to_contain_text("tick")
    assert len(set(page.locator(".wire").evaluate_all("all => all.map((one) => one.getAttribute('d'))"))) == 3
    find = page.get_by_label("Find an operator")
    find.fill("nothing")
    find.press("Enter")
    assert find.evaluate("input => input.validationMessage") == "No operator has such a name."
