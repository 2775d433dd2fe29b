// The panel beside the graph: for the pipeline, a stage or a node.

import { routeOf } from "./api.js";
import { history, lastShadow } from "./changes.js";
import { button, draw, fill, make, prose, section, setText, short, showing, whole } from "./dom.js";
import { condition } from "./graph.js";
import { given } from "./rates.js";
import { results } from "./results.js";
import { variables } from "./variables.js";

/** @import {Operator, Pipeline, Plugin, Stage, Updates} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @import {Count, Rates} from "./rates.js" */
/** @typedef {{operator?: number, stage?: number}} Selection A stage goes by its first operator. */
/** @typedef {{pipeline: Pipeline, rates: Rates, plugins: Plugin[]}} Survey */
/** @typedef {{children: Child[], update?: (survey: Survey) => void, follow?: (updates: Updates) => void}} Panel */
/** @typedef {(selection: Selection) => void} Select */

/** @param {Plugin} plugin */
function pluginEntry({ name, version, previous, rolled_back: isRolledBack, error, nodes, file }) {
  const notes = [previous && `after ${previous}`, nodes.some(({ isolation }) => isolation !== "none") && "in a worker"];
  const badge = error ? "swap failed" : isRolledBack && "rolled back";
  return make(
    "div",
    { className: "plugin", title: file },
    make("strong", {}, name),
    make("code", {}, version),
    make("small", {}, notes.filter(Boolean).join(", ")),
    badge && make("span", { className: `badge ${error ? "bad" : "warn"}` }, badge),
    error && make("pre", { className: "problem" }, error),
  );
}

/** @param {string} title */
function pluginList(title) {
  const element = make("section");
  const show = showing(element, (/** @type {Plugin[]} */ plugins) =>
    plugins.length ? [make("h3", {}, title), ...plugins.map(pluginEntry)] : [],
  );
  return { element, show };
}

/**
 * @param {Stage} stage
 * @param {Select} select
 */
const stageButton = ({ name, operators }, select) =>
  button(name.replaceAll(" -> ", " → "), () => select({ stage: operators[0] }), "stage");

/**
 * @param {Pipeline} pipeline
 * @param {Select} select
 * @returns {Panel}
 */
export function overview({ name, operators }, select) {
  const names = [...new Set(operators.flatMap((operator) => operator.variables))].sort();
  const [knobs, plugins] = [variables(routeOf(name), names), pluginList("Plugins")];
  const [changes, shadow, stages] = [history(name), lastShadow(name), make("section")];
  const showStages = showing(stages, (/** @type {Stage[]} */ all) => [
    make("h3", {}, "Stages"),
    ...all.map((stage) => stageButton(stage, select)),
  ]);
  return {
    children: [
      make("h2", {}, name),
      make("p", { className: "about" }, "Select an operator to see its ports, variables and results."),
      names.length > 0 && section("Variables", knobs.element),
      plugins.element,
      shadow.element,
      changes.element,
      stages,
    ],
    update(survey) {
      [knobs, shadow, changes].forEach(({ update }) => update());
      plugins.show(survey.plugins);
      showStages(survey.pipeline.stages);
    },
  };
}

/**
 * @param {Pipeline} pipeline
 * @param {Stage} stage
 * @param {Select} select
 * @returns {Panel}
 */
export function stagePanel({ name, operators }, stage, select) {
  const members = operators.filter(({ id }) => stage.operators.includes(id));
  return {
    children: [
      button(`‹ ${name}`, () => select({}), "link back"),
      make("h2", {}, "Stage"),
      make("p", { className: "about" }, "These operators hand batches straight to each other."),
      make("pre", { className: "tree", tabIndex: 0 }, stage.description),
      section(
        "Operators",
        ...members.map((member) => button(member.name, () => select({ operator: member.id }), "stage")),
      ),
    ],
  };
}

/**
 * One port's line: its count, its rate, and the rate's last minute.
 * @param {string} direction
 * @param {string} name
 * @param {Count} count
 */
function portLine(direction, name, count) {
  const [total, rate] = [make("td", { className: "number" }), make("td", { className: "number" })];
  const curve = draw("polyline", {});
  const chart = draw("svg", { viewBox: "0 0 120 18", width: 120, height: 18, "aria-hidden": "true" }, curve);
  const title = make("th", { scope: "row" }, make("span", { className: "direction" }, direction), name);
  const element = make("tr", {}, title, total, rate, make("td", { className: "spark" }, chart));
  const update = (/** @type {Operator} */ operator, /** @type {Rates} */ rates) => {
    const history = rates.history(operator.id, count);
    const most = Math.max(1, ...history);
    element.className = name === "err" && count(operator) ? "erring" : "";
    setText(total, whole(count(operator)));
    setText(rate, `${short(history[0] ?? 0)}/s`);
    curve.setAttribute("points", history.map((value, ago) => `${120 - ago * 2},${17 - (value / most) * 16}`).join(" "));
  };
  return { element, update };
}

/**
 * The ports of a node, which for a query are spread over its operators.
 * @param {Operator[]} members
 */
function portsOf(members) {
  const ports = members
    .toReversed()
    .flatMap(({ ports, kept }) => ports.map((port) => ({ ...port, isKept: kept.includes(port.name) })));
  const isViewed = ports.some(({ name, isKept }) => name === "out" && isKept);
  return ports
    .filter(
      ({ name }, place) => ports.findIndex((port) => port.name === name) === place && (isViewed || name !== "metrics"),
    )
    .sort((left, right) => Number(left.name === "err") - Number(right.name === "err"));
}

/**
 * @param {Pipeline} pipeline
 * @param {Operator} operator
 * @param {Select} select
 * @param {AbortSignal} signal
 * @returns {Panel}
 */
export function nodePanel(pipeline, operator, select, signal) {
  const { id, node } = operator;
  const [route, members] = [routeOf(pipeline.name, node), pipeline.operators.filter((other) => other.node === node)];
  const names = [...new Set(members.flatMap((member) => member.variables))].sort();
  const [knobs, plugin, kept] = [
    variables(route, names),
    pluginList("Plugin"),
    results(route, node, portsOf(members), signal),
  ];
  const lines = [
    ...Object.keys(operator.in).map((port) => portLine("in", port === "in" ? "" : port, (one) => one.in[port] ?? 0)),
    ...operator.ports.map(({ name }) => portLine("out", name === "out" ? "" : name, given(name))),
  ];
  const [badge, load, problem] = [make("span"), make("span"), make("p", { className: "problem" })];
  const showProblem = showing(problem, prose);
  const [description, stage] = [make("pre", { className: "description" }), make("section")];
  const showStage = showing(stage, (/** @type {Stage | undefined} */ own) =>
    own ? [make("h3", {}, "Stage"), stageButton(own, select)] : [],
  );
  const heading = make("h2");
  fill(heading, operator.name, badge);
  return {
    children: [
      button(`‹ ${pipeline.name}`, () => select({}), "link back"),
      heading,
      make("p", { className: "about" }, `The ${operator.role} `, make("code", {}, node), load),
      problem,
      description,
      names.length > 0 && section("Variables", knobs.element),
      section(members.length > 1 ? "Results of the whole query" : "Results", kept.element),
      section("Ports", make("table", { className: "ports" }, ...lines.map(({ element }) => element))),
      plugin.element,
      stage,
    ],
    update({ pipeline: { operators, stages }, rates, plugins }) {
      const present = operators.find((other) => other.id === id) ?? operator;
      const [word, tone] = condition(present);
      badge.className = `badge ${tone}`;
      setText(badge, word);
      const share = present.buffer_fill ?? rates.of(id, (one) => one.busy_seconds ?? 0);
      setText(load, `, ${present.buffer_fill === null ? "busy" : "buffer at"} ${Math.round(share * 100)}%`);
      setText(description, present.description);
      showStage(stages.find((one) => one.operators.includes(id)));
      kept.showRecentErrors(operators.filter((other) => other.node === node).flatMap((one) => one.recent_errors ?? []));
      showProblem(present.error ?? "");
      lines.forEach(({ update }) => update(present, rates));
      plugin.show(plugins.filter(({ nodes }) => nodes.some((user) => user.node === node)));
      knobs.update();
    },
    follow: (updates) => kept.update(Object.hasOwn(updates, node) ? updates[node] : {}),
  };
}
