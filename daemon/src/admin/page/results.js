// A node's results: a tab for each port, with its kept events or a live sample.

import { call, getExactly, lines, parse } from "./api.js";
import { button, fill, make, prose, reason, setText, short, showing, whole } from "./dom.js";
import { table, visualization } from "./table.js";

/** @import {Port, RecentError, Results, Row, Updates} from "./api.js" */
/** @typedef {{element: HTMLElement, refresh: () => void, leave?: () => void}} View */

const PAGE = 50;

/** @param {string} text */
const notice = (text) => make("p", { className: "notice" }, ...prose(text));

/**
 * @param {string} route
 * @param {string} name
 */
async function download(route, name) {
  const href = URL.createObjectURL(await (await call(route)).blob());
  make("a", { href, download: name }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}

/**
 * @param {string} route The node's.
 * @param {string} node
 * @param {Port} port
 * @returns {View}
 */
function kept(route, node, port) {
  const query = `port=${encodeURIComponent(port.name)}`;
  const [body, place] = [make("div", { className: "sheet", tabIndex: 0 }), make("span", { className: "place" })];
  // While it follows, it shows the newest page. Otherwise its page stays as it was read.
  let [after, follows, shown, asked] = [0, port.name === "err", "", 0];
  const complain = (/** @type {unknown} */ error) => {
    shown = "";
    fill(body, notice(reason(error)));
  };
  const read = async (/** @type {boolean} */ isMove) => {
    const turn = ++asked;
    const page = (/** @type {string} */ paging) => getExactly(`${route}/results?${query}&${paging}`);
    if (follows) after = Math.max(0, (await page("limit=0")).last - PAGE);
    /** @type {Results} */
    const { rows, next, dropped, last } = await page(`after=${after}&limit=${PAGE}`);
    if (turn !== asked) return;
    const isStill = !isMove && !follows && port.kind === "table" && body.querySelectorAll("tbody tr").length === PAGE;
    if (!isStill) after = next - rows.length;
    if (!isStill && shown !== (shown = `${after} ${next}`)) {
      if (!rows.length) fill(body, notice(last ? "No event is kept." : "No event has left by this port."));
      else fill(body, port.kind === "table" ? table(rows, after + 1) : visualization(rows[0], port.label ?? port.name));
      if (follows || isMove) body.scrollTop = follows ? body.scrollHeight : 0;
    }
    const end = isStill ? after + PAGE : next;
    setText(place, rows.length ? `${whole(after + 1)}–${whole(end)} of ${whole(last)}` : "");
    place.title = dropped ? `The first ${whole(dropped)} are no longer kept` : "";
    oldest.disabled = previous.disabled = after <= dropped;
    later.disabled = end >= last;
    newest.ariaPressed = String(follows);
    later.onclick = () => move(end);
  };
  const move = (/** @type {number} */ to, isFollowing = false) => {
    [after, follows] = [Math.max(0, to), isFollowing];
    read(true).catch(complain);
  };
  const [oldest, previous] = [button("Oldest", () => move(0)), button("Previous", () => move(after - PAGE))];
  const [later, newest] = [button("Next", () => {}), button("Follow", () => move(after, !follows))];
  const save = (/** @type {string} */ format) =>
    button(format.toUpperCase(), () =>
      download(`${route}/export?${query}&format=${format}`, `${node}.${port.name}.${format}`).catch(complain),
    );
  const pager = port.kind === "table" && make("div", { className: "group" }, oldest, previous, later, newest);
  const exports = make("div", { className: "group", role: "group", ariaLabel: "Export" });
  fill(exports, ...(pager ? ["csv", "jsonl"] : ["html"]).map(save));
  const tools = make(
    "div",
    { className: "tools" },
    pager,
    pager && place,
    make("span", { className: "lead" }, "Export"),
    exports,
  );
  const refresh = () => read(false).catch(complain);
  const replay = port.name === "err" && replayer(route, () => move(after, true));
  return { element: make("div", {}, body, tools, replay), refresh };
}

/**
 * @param {string} route The node's.
 * @param {() => void} showNewest
 */
function replayer(route, showNewest) {
  const outcome = make("span", { className: "place", ariaLive: "polite" });
  const replay = async () => {
    start.disabled = true;
    try {
      const { replayed, kept } = await (await call(`${route}/replay`, { method: "POST" })).json();
      fill(outcome, `Replayed: ${whole(replayed)}. Kept now: ${whole(kept)}.`);
    } catch (error) {
      fill(outcome, ...prose(reason(error)));
    }
    start.disabled = false;
    showNewest();
  };
  const start = button("Replay", () => confirm("Send all kept events through this node again?") && replay());
  return make("div", { className: "tools" }, start, outcome);
}

/**
 * @param {string} route The node's.
 * @param {Port} port
 * @param {AbortSignal} signal
 * @param {HTMLElement} atFirst What shows until there is a sample.
 * @returns {View}
 */
function sampled(route, port, signal, atFirst) {
  const body = make("div", { className: "sheet", tabIndex: 0 }, atFirst);
  /** @type {AbortController | undefined} */
  let tap;
  const listen = async (/** @type {AbortSignal} */ stop) => {
    /** @type {Row[]} */
    let rows = [];
    fill(body, notice("Waiting for an event…"));
    for await (const line of lines(`${route}/tap?port=${encodeURIComponent(port.name)}&rate=10`, stop)) {
      const news = parse(line).rows.toReversed();
      rows = [...news, ...rows].slice(0, PAGE);
      if (news.length) fill(body, port.kind === "table" ? table(rows) : visualization(rows[0], port.name));
    }
  };
  const toggle = button("Sample live events", () => {
    tap = tap ? void tap.abort() : new AbortController();
    toggle.ariaPressed = String(Boolean(tap));
    const stop = tap && AbortSignal.any([signal, tap.signal]);
    if (stop) listen(stop).catch((error) => stop.aborted || fill(body, notice(reason(error))));
  });
  // A browser has only six connections to a server, so a sample that nobody sees must give its own back.
  const leave = () => tap && toggle.click();
  const leaveIfHidden = () => document.hidden && leave();
  document.addEventListener("visibilitychange", leaveIfHidden, { signal });
  return { element: make("div", {}, body, make("div", { className: "tools" }, toggle)), refresh: () => {}, leave };
}

/**
 * @param {string} route The node's.
 * @param {string} node
 * @param {(Port & {isKept: boolean})[]} ports
 * @param {AbortSignal} signal
 */
export function results(route, node, ports, signal) {
  const recent = make("div");
  const showRecentErrors = showing(recent, (/** @type {RecentError[]} */ errors) => [
    errors.length > 0 && table(errors.map(({ error, input, place, time }) => ({ error, input, place, time }))),
  ]);
  const tabs = ports.map((port, place) => {
    const count = make("span", { className: "count" });
    const atFirst =
      port.name === "err" ? recent : notice("This port keeps no events. With `view: true` on the node, it would.");
    const view = port.isKept ? kept(route, node, port) : sampled(route, port, signal, atFirst);
    const tab = make("button", { type: "button", role: "tab", id: `tab-${place}`, onclick: () => open(place) });
    fill(tab, port.label ?? port.name, count);
    // `err` gets its tab with its first event.
    tab.hidden = port.name === "err";
    return { port, tab, count, view, seen: "" };
  });
  const [list, panel] = [make("div", { role: "tablist", ariaLabel: "Ports" }), make("div", {})];
  const visible = () => tabs.filter(({ tab }) => !tab.hidden);
  let current = tabs[0];
  const arrange = () => {
    list.hidden = visible().length < 2;
    panel.role = list.hidden ? null : "tabpanel";
  };
  const open = (/** @type {number} */ place) => {
    if (current !== tabs[place]) current.view.leave?.();
    current = tabs[place];
    tabs.forEach(({ tab }, other) =>
      Object.assign(tab, { ariaSelected: String(other === place), tabIndex: other === place ? 0 : -1 }),
    );
    // A frame that is taken out of the page loses its content, so a visualization is read anew.
    if (current.port.kind === "visualization" && current.port.isKept) current.view = kept(route, node, current.port);
    panel.setAttribute("aria-labelledby", current.tab.id);
    fill(panel, current.view.element);
    current.view.refresh();
  };
  list.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const next = step && visible().at((visible().indexOf(current) + step) % visible().length);
    if (!next) return;
    next.tab.click();
    next.tab.focus();
  };
  fill(list, ...tabs.map(({ tab }) => tab));
  arrange();
  open(0);
  const update = (/** @type {Updates[string]} */ updates) => {
    for (const entry of tabs.filter(({ port }) => Object.hasOwn(updates, port.name))) {
      const { count, last } = updates[entry.port.name];
      entry.tab.hidden &&= !(last ?? count);
      setText(entry.count, short(last ?? count));
      if (entry.seen !== (entry.seen = `${count} ${last}`) && entry === current) entry.view.refresh();
    }
    arrange();
  };
  return { element: make("div", { className: "results" }, list, panel), update, showRecentErrors };
}
