"""The web page in Chromium. SCREENSHOTS names a folder for pictures of it."""

import csv
import http.server
import json
import re
import sys
import threading

from conftest import ROOT, TOKEN, card, picture, until, visit
from playwright.sync_api import expect

LIVE = """
name: alerts
variables: {threshold: 900}
sources:
  requests: {type: tick, every: 2ms}
  knobs: {type: file, path: knobs.jsonl, follow: true}
operators:
  parse:
    type: map
    from: requests
    set: {service: "ARRAY['billing', 'search', 'checkout'][tick * tick % 7 % 3 + 1]", latency_ms: tick * 7919 % 1000}
  slow: {type: filter, from: parse, control: knobs, where: latency_ms > $threshold, view: true}
  totals: {type: sql, view: true, query: 'SELECT service, count(*) AS n FROM slow GROUP BY service'}
sinks:
  dashboard: {type: discard, from: totals}
  archive: {type: discard, from: slow.unmatched}
  dead: {type: discard, from: parse.err}
"""


def rate(page, name):
    found = re.match(r"[\d.]+", card(page, name).locator(".flow").inner_text())
    return float(found[0]) if found else 0


def test_the_python_example_has_three_independent_tabs(page, daemon):
    example = ROOT / "plugins/report"
    lines = (example / "requests.csv").read_text().splitlines(keepends=True)
    (daemon.folder / "requests.csv").write_text("".join(line for line in lines if not re.match("(17|58|99),", line)))
    config = (example / "pipeline.yaml").read_text()
    visit(page, daemon, config.replace("./report.py", f"{example}/report.py\n    python: {sys.executable}"))
    expect(page.get_by_role("status")).to_contain_text("Finished")
    assert TOKEN not in page.url and "token" not in page.url

    card(page, "Report[2]").click()
    tabs, rows = page.get_by_role("tab"), page.locator(".sheet tbody tr")
    expect(tabs).to_have_text(["Cleaned120", "Rejects0", "Latency1"])
    expect(rows).to_have_count(50)
    picture(page, "table")
    for place in ("51", "101"):
        page.get_by_role("button", name="Next").click()
        expect(rows.first.locator("th")).to_have_text(place)
    expect(rows).to_have_count(20)
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == 120

    tabs.first.press("ArrowRight")
    expect(page.get_by_role("tabpanel")).to_contain_text("No event has left by this port")
    tabs.nth(1).press("ArrowRight")
    expect(page.frame_locator("iframe").locator("rect")).to_have_count(5)
    page.get_by_role("button", name="Dark").click()
    tabs.nth(2).click()
    expect(page.frame_locator("iframe").locator("rect")).to_have_count(5)
    picture(page, "chart")

    card(page, "requests[1]").click()
    expect(rows).to_have_count(50)
    expect(tabs).to_have_count(0)


def test_a_tab_keeps_its_page(page, daemon):
    (daemon.folder / "in").write_text("{}\n" * 120)
    node = "{type: filter, from: in, where: 'true', view: true}"
    visit(page, daemon, f"sources: {{in: {{type: file, path: in}}}}\noperators: {{f: {node}}}")
    card(page, "Filter[2]").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".place")).to_contain_text("51")
    for tab in ("unmatched", "out"):
        page.get_by_role("tab", name=tab).click()
    expect(page.locator(".place")).to_contain_text("51")


def test_changing_a_variable_moves_the_rates(page, daemon):
    visit(page, daemon, LIVE)
    until(lambda: rate(page, "Filter[4]") > 0 and rate(page, "dashboard[7]") > 0)
    assert page.locator(".wire.control").evaluate("wire => getComputedStyle(wire).stroke") == "rgb(132, 54, 214)"
    picture(page, "overview")
    card(page, "Filter[4]").click()
    field = page.get_by_label("$threshold")
    expect(field).to_have_value("900")
    field.fill("1000")
    field.press("Enter")
    expect(page.locator(".variable small")).to_contain_text("from api")
    expect(card(page, "dashboard[7]").locator(".flow")).to_have_text("0/s")
    field.fill("400")
    field.press("Enter")
    until(lambda: rate(page, "LocalGroupAggregate[5]") > rate(page, "archive[8]") > 0)
    picture(page, "live")
    field.fill("many")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("refuses")
    page.get_by_role("button", name="Unset").click()
    expect(field).to_have_value("900")

    card(page, "Map[3]").click()
    page.get_by_role("button", name="Sample live events").click()
    expect(page.locator(".sheet thead")).to_contain_text("latency_ms")
    page.locator("button.stage").click()
    expect(page.locator(".tree")).to_contain_text("+- [3]:Map(")
    picture(page, "stage")


def test_it_names_the_blocking_sink_the_missing_variable_and_a_failed_swap(page, daemon, dead_url):
    (daemon.folder / "in").write_text('{"id": 1}\n' * 500_000)
    plugin = (
        "from headgate_plugin import Operator\nclass A(Operator):\n  version = '1.2'\n  def process(s, e, p): yield e"
    )
    (daemon.folder / "own.py").write_text(plugin)
    config = f"""
sources: {{logs: {{type: file, path: in, follow: true}}, t: {{type: tick}}, knobs: {{type: inline, events: []}}}}
operators: {{gate: {{type: filter, from: t, control: knobs, where: tick > $least}}, own: {{type: plugin, from: gate, plugin: ./own.py}}}}
sinks: {{collector: {{type: http, from: logs, url: '{dead_url}', buffer: {{max_size: 1MiB}}}}, rest: {{type: discard, from: own}}}}
"""
    visit(page, daemon, config)
    (daemon.folder / "own.py").write_text(plugin + "\n(")
    verdict = page.get_by_role("status")
    for finding in (
        "no value has arrived for $least",
        "the sink collector is full, and holds back logs",
        "swap of own",
    ):
        expect(verdict).to_contain_text(finding)
    expect(page.locator(".plugin")).to_contain_text(re.compile("1.2.*SyntaxError", re.S))
    page.emulate_media(color_scheme="dark")
    picture(page, "held-up")
    verdict.get_by_role("button", name="Show").first.click()
    page.get_by_label("$least").fill("0")
    page.get_by_role("button", name="Set", exact=True).click()
    expect(verdict).not_to_contain_text("$least")
    daemon.stop()
    expect(verdict).to_contain_text("does not answer")


def test_text_stays_text_and_a_visualization_reaches_nothing(page, daemon):
    heard = []

    class Listener(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.path)
            self.send_error(404)

    server = http.server.HTTPServer(("127.0.0.1", 0), Listener)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    own = f"http://127.0.0.1:{server.server_port}"
    markup = f"<img src={own}/markup>"
    probe = f"""<img src={own}/image><script>
      const tries = [() => parent.sessionStorage.length, () => sessionStorage.length, () => fetch('/health'), () => fetch('{own}/fetch')];
      Promise.allSettled(tries.map(async (one) => one())).then((all) => (document.body.textContent = all.map((one) => one.status)));
    </script>"""
    row = {"type": "inline", "view": True, "description": markup, "events": [{markup: markup, "big": 10**29 + 1}]}
    chart = {"type": "inline", "view": True, "outputs": {"out": {"kind": "visualization", "label": markup}}}
    sources = {"row": row, "chart": {**chart, "events": [{"html-content": probe}]}}
    operators = {"m": {"type": "map", "from": "row", "set": {"v": "$v"}}}
    visit(
        page,
        daemon,
        json.dumps({"name": "<b>p", "variables": {"v": markup}, "sources": sources, "operators": operators}),
    )
    expect(page.get_by_label("$v")).to_have_value(markup)
    card(page, "row[1]").click()
    expect(page.locator(".sheet td")).to_have_text([markup, str(10**29 + 1)])
    expect(page.locator("main img, b")).to_have_count(0)
    card(page, "chart[2]").click()
    expect(page.frame_locator("iframe").locator("body")).to_have_text(",".join(["rejected"] * 4))
    server.shutdown()
    assert not heard


def test_a_hundred_operators_stay_apart_and_within_reach_of_the_keyboard(page, daemon):
    def node(number):
        feeder = "t" if number < 4 else f"n{number - 4 if number % 7 else number - 3 - number % 2 * 2}"
        return {"type": "filter", "from": feeder, "where": f"tick % 50 <> {number}"}

    operators = {f"n{number}": node(number) for number in range(100)}
    sinks = {"out": {"type": "discard", "from": [f"n{number}" for number in range(96, 100)]}}
    visit(
        page,
        daemon,
        json.dumps({"sources": {"t": {"type": "tick", "every": "20ms"}}, "operators": operators, "sinks": sinks}),
    )
    expect(page.locator(".card")).to_have_count(102)
    boxes = page.locator(".card").evaluate_all("cards => cards.map((card) => card.getBoundingClientRect().toJSON())")
    assert min(box["width"] for box in boxes) > 150
    for place, one in enumerate(boxes):
        assert not any(one["y"] == other["y"] and abs(one["x"] - other["x"]) < one["width"] for other in boxes[:place])
    picture(page, "hundred")
    page.keyboard.press("/")
    page.keyboard.type("n90\n")
    expect(card(page, "Filter[92]")).to_be_focused()
    expect(card(page, "Filter[92]")).to_be_in_viewport()
    page.keyboard.press("ArrowDown")
    expect(page.locator("h2:visible")).to_contain_text(re.compile(r"Filter\[9[3-9]\]"))
    page.keyboard.press("Escape")
    expect(page.locator("h2:visible")).to_have_text("p")


def test_without_the_token_it_asks_for_one(page, daemon):
    daemon.start(LIVE)
    page.goto(f"http://{daemon.address}/")
    page.get_by_label("Token").fill("made up")
    page.get_by_role("button", name="Connect").click()
    expect(page.get_by_role("alert")).to_contain_text("does not accept")
    page.get_by_label("Token").fill(TOKEN)
    expect(page.locator(".card")).to_have_count(0)
    page.get_by_role("button", name="Connect").click()
    expect(page.locator(".card")).to_have_count(9)


def test_tables_are_cards_that_lead_to_their_readers(page, daemon):
    (daemon.folder / "owners.csv").write_text("service,team\ncart,pay\n")
    config = """
        tables: {owners: {path: owners.csv, key: service}, seen: {from: tag, key: team}}
        sources: {logs: {type: inline, events: [service: cart]}}
        operators:
          tag: {type: map, from: logs, set: {team: "lookup('owners', service, 'team')", seen: "lookup('seen', 'pay')"}}
        sinks: {out: {type: discard, from: tag}}
    """
    visit(page, daemon, config)
    expect(page.get_by_role("status")).to_contain_text("1 read, 1 delivered")
    expect(page.locator(".card.table")).to_have_count(2)
    expect(page.locator(".wire.control")).to_have_count(2)
    card(page, "owners[4]").click()
    expect(page.locator(".about")).to_contain_text("The table owners")
    picture(page, "lookup-tables")
