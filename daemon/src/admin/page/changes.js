// What has been changed: the history, the last shadow run, and whether the files are what runs.

import { getExactly, routeOf } from "./api.js";
import { button, byId, make, prose, showing, whole } from "./dom.js";
import { table } from "./table.js";

/** @import {Configuration} from "./api.js" */
/**
 * @typedef {object} Entry
 * @property {number} number
 * @property {string} time
 * @property {string} who
 * @property {string} kind
 * @property {string | null} pipeline
 * @property {string} summary
 * @property {"applied" | "refused"} outcome
 * @property {string | null} reason
 * @property {string} [claimed_by]
 *
 * @typedef {{kind: string, field: string, count: number, example: {live: unknown, candidate: unknown}}} Difference
 * @typedef {{node: string, port: string, same: number, only_live: number, only_candidate: number, differences: Difference[]}} Compared
 * @typedef {{verdict: string, error: string | null, time: string, events: number, ports: Compared[], not_compared: string[]}} Shadow
 */

const ENTRIES_AT_FIRST = 10;

/** @param {string} time */
const local = (time) => new Date(time).toLocaleString();

/**
 * A section that is read again at each update, unless the last answer is still on its way.
 * @template T
 * @param {() => string} route
 * @param {(value: T) => import("./dom.js").Child[]} render
 */
function polled(route, render) {
  const element = make("section");
  const show = showing(element, render);
  let isBusy = false;
  const update = async () => {
    if (isBusy) return;
    isBusy = true;
    // The verdict says so when the daemon is gone.
    await getExactly(route()).then(show, () => {});
    isBusy = false;
  };
  return { element, update };
}

/** @param {Entry} entry */
function historyItem({ number, time, who, kind, summary, outcome, reason, claimed_by: claim }) {
  return make(
    "li",
    {},
    make("small", {}, `${number} · ${local(time)} · ${kind} by ${who}${claim ? `, which says ${claim}` : ""}`),
    outcome === "refused" && make("span", { className: "badge bad" }, "refused"),
    make("div", {}, ...prose(summary.split("\n")[0])),
    reason && make("em", {}, ...prose(reason)),
  );
}

/** @param {string} name The pipeline's. */
export function history(name) {
  let limit = ENTRIES_AT_FIRST;
  const showMore = () => {
    limit *= 4;
    section.update();
  };
  const section = polled(
    () => `history?limit=${limit}`,
    (/** @type {Entry[]} */ entries) =>
      entries.length
        ? [
            make("h3", {}, "History"),
            make(
              "ol",
              { className: "history" },
              ...entries.filter(({ pipeline }) => (pipeline ?? name) === name).map(historyItem),
            ),
            entries.length === limit && button("Show older changes", showMore, "link"),
          ]
        : [],
  );
  return section;
}

/** @param {Compared} port */
function comparedPort({ node, port, same, only_live: live, only_candidate: candidate, differences }) {
  const counts = `${whole(same)} the same, ${whole(live)} only live, ${whole(candidate)} only from the candidate`;
  const rows = differences.map(({ kind, field, count, example }) => ({ kind, field, events: count, ...example }));
  return make(
    "div",
    { className: "compared" },
    make("p", {}, make("code", {}, `${node}.${port}`), `: ${counts}`),
    rows.length > 0 && make("div", { className: "sheet", tabIndex: 0 }, table(rows)),
  );
}

/** @param {string} name The pipeline's. */
export const lastShadow = (name) =>
  polled(
    () => `${routeOf(name)}/shadow`,
    (/** @type {Shadow | null} */ run) =>
      run
        ? [
            make("h3", {}, "Last shadow run"),
            make(
              "span",
              { className: `badge ${run.verdict === "same" ? "good" : "warn"}` },
              run.verdict.replace("_", " "),
            ),
            make("small", {}, ` after ${whole(run.events)} events, ${local(run.time)}`),
            run.error && make("p", { className: "problem" }, ...prose(run.error)),
            ...run.ports.map(comparedPort),
            run.not_compared.length > 0 &&
              make("p", { className: "about" }, `Not compared: ${run.not_compared.join(", ")}`),
          ]
        : [],
  );

/** @returns {(configuration: Configuration) => void} */
export function banner() {
  return showing(
    byId("banner"),
    ({ differs_from_files: differs, rolled_back: holds, refusal, guarded_until: until }) => {
      const cause = holds ? ", because a rollback holds until they change" : "";
      return [
        refusal &&
          make(
            "details",
            { className: "bad" },
            make("summary", {}, "The last reload was refused"),
            make("pre", {}, refusal),
          ),
        differs && make("p", { className: "warn" }, `The running configuration differs from the files${cause}`),
        until && make("p", { className: "calm" }, `A change is guarded until ${local(until)}`),
      ];
    },
  );
}
