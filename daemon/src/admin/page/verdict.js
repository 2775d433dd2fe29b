// The line that answers "why is nothing coming out?".

import { button, byId, make, prose, setText, short, showing, whole } from "./dom.js";
import { given, passed, taken } from "./rates.js";

/** @import {Operator, Pipeline, Plugin} from "./api.js" */
/** @import {Rates} from "./rates.js" */
/** @typedef {{message: string, operator?: number}} Finding */
/** @typedef {{tone: "good" | "calm" | "warn" | "bad", title: string, findings: Finding[], figures?: string}} Verdict */

const MOST_FINDINGS = 3;

/**
 * @param {Pipeline} pipeline
 * @param {Rates} rates
 * @param {Plugin[]} plugins
 * @returns {Verdict}
 */
export function judge({ operators, hindrances = [] }, rates, plugins) {
  const [sources, sinks] = ["source", "sink"].map((role) => operators.filter((operator) => operator.role === role));
  const rate = (/** @type {Operator[]} */ some) => some.reduce((sum, { id }) => sum + rates.of(id, passed), 0);
  const count = (/** @type {Operator[]} */ some) => whole(some.reduce((sum, one) => sum + passed(one), 0));
  const figures = `${short(rate(sources))}/s read, ${short(rate(sinks))}/s delivered`;
  const erring = operators.filter(({ id }) => rates.of(id, given("err")) > 0);
  const findings = [
    ...erring.map(({ id, node }) => ({ operator: id, message: `\`${node}\` sends events to \`err\`` })),
    ...plugins
      .filter(({ error }) => error)
      .map(({ name, version, nodes }) => ({
        operator: operators.find(({ node }) => nodes.some((user) => user.node === node))?.id,
        message: `the last swap of \`${name}\` failed, so version ${version} runs on`,
      })),
  ];
  if (hindrances.length) return { tone: "bad", title: "Held up", findings: [...hindrances, ...findings] };
  if (operators.every(({ status }) => status === "ended")) {
    const failed = operators.filter((operator) => operator.out.err);
    return {
      tone: failed.length ? "warn" : "calm",
      title: "Finished",
      findings: failed.map(({ id, node }) => ({ operator: id, message: `\`${node}\` sent events to \`err\`` })),
      figures: `${count(sources)} read, ${count(sinks)} delivered`,
    };
  }
  if (!rates.isSettled || rate(sinks) > 0 || (!sinks.length && rate(sources) > 0)) {
    return { tone: findings.length ? "warn" : "good", title: "Running", findings, figures };
  }
  const swallowing = operators.filter(({ id }) => rates.of(id, taken) > 0 && !rates.of(id, given("out")));
  if (swallowing.length || findings.length) {
    const stops = swallowing.map(({ id, node }) => ({
      operator: id,
      message: `\`${node}\` takes events, and none leaves by \`out\``,
    }));
    return { tone: "warn", title: "Nothing is coming out", findings: [...stops, ...findings], figures };
  }
  return { tone: "calm", title: rate(sources) ? "Running" : "Idle, since no source is sending", findings, figures };
}

/**
 * @param {(id: number) => void} select
 * @returns {(verdict: Verdict) => void}
 */
export function verdictLine(select) {
  // The figures change every second, which a screen reader should not announce.
  const [line, figures] = [byId("verdict"), make("span", { className: "figures", ariaLive: "off" })];
  const item = (/** @type {Finding} */ { message, operator }) =>
    make("li", {}, ...prose(message), operator !== undefined && button("Show", () => select(operator), "link"));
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
