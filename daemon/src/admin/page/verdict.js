// The line that answers "why is nothing coming out?". The daemon works the answer out.

import { button, byId, make, prose, setText, short, showing, whole } from "./dom.js";
import { passed } from "./rates.js";

/** @import {Operator, Pipeline, Plugin, Verdict as DaemonVerdict} from "./api.js" */
/** @import {Rates} from "./rates.js" */
/** @typedef {{message: string, operator?: number, pipeline?: string}} Finding */
/** @typedef {{tone: DaemonVerdict["tone"], title: string, findings: Finding[], figures?: string}} Verdict */

const MOST_FINDINGS = 4;

/**
 * The ids of the operators that events can reach other than by an `err` or `metrics` port.
 * @param {Pipeline} pipeline
 */
function dataPath({ operators, links }) {
  const reached = new Set(operators.filter(({ role }) => role === "source").map(({ id }) => id));
  const carrying = links.filter(({ kind, port }) => kind === "data" && port !== "err" && port !== "metrics");
  for (const id of reached) carrying.filter(({ from }) => from === id).forEach(({ to }) => reached.add(to));
  return reached;
}

/**
 * The daemon's verdict, with the rates, the swaps that have failed, and any other pipeline that is in trouble.
 * @param {Pipeline} pipeline
 * @param {Pipeline[]} all
 * @param {Rates} rates
 * @param {Plugin[]} plugins
 * @returns {Verdict}
 */
export function summarise(pipeline, all, rates, plugins) {
  const { operators, verdict = { tone: "calm", title: "Starting", findings: [] } } = pipeline;
  const carries = dataPath(pipeline);
  const [sources, sinks] = ["source", "sink"].map((role) =>
    operators.filter((one) => one.role === role && carries.has(one.id)),
  );
  const rate = (/** @type {Operator[]} */ some) =>
    `${short(some.reduce((sum, { id }) => sum + rates.of(id, passed), 0))}/s`;
  const count = (/** @type {Operator[]} */ some) => whole(some.reduce((sum, one) => sum + passed(one), 0));
  const figure = operators.every(({ status }) => status === "ended") ? count : rate;
  const added = [
    ...plugins
      .filter(({ error }) => error)
      .map(({ name, version, nodes }) => ({
        operator: operators.find(({ node }) => nodes.some((user) => user.node === node))?.id,
        message: `the last swap of \`${name}\` failed, so version ${version} runs on`,
      })),
    ...all
      .filter((other) => other !== pipeline && ["warn", "bad"].includes(other.verdict?.tone ?? ""))
      .map(({ name, verdict }) => ({
        pipeline: name,
        message: `the pipeline \`${name}\`: ${verdict?.findings[0]?.message ?? verdict?.title}`,
      })),
  ];
  return {
    tone: added.length && verdict.tone !== "bad" ? "warn" : verdict.tone,
    title: verdict.title,
    findings: [...verdict.findings, ...added],
    figures: `${figure(sources)} read, ${figure(sinks)} delivered`,
  };
}

/**
 * @param {(finding: Finding) => void} select
 * @returns {(verdict: Verdict) => void}
 */
export function verdictLine(select) {
  // The figures change every second, which a screen reader should not announce.
  const [line, figures] = [byId("verdict"), make("span", { className: "figures", ariaLive: "off" })];
  const item = (/** @type {Finding} */ finding) =>
    make(
      "li",
      {},
      ...prose(finding.message),
      (finding.operator ?? finding.pipeline) !== undefined && button("Show", () => select(finding), "link"),
    );
  const show = showing(line, (/** @type {Verdict} */ { title, findings }) => [
    make("strong", {}, title),
    make(
      "ul",
      {},
      ...findings.slice(0, MOST_FINDINGS).map(item),
      findings.length > MOST_FINDINGS && make("li", {}, `and ${findings.length - MOST_FINDINGS} more`),
    ),
    figures,
  ]);
  return (verdict) => {
    line.className = verdict.tone;
    show({ ...verdict, figures: "" });
    setText(figures, verdict.figures ?? "");
  };
}
