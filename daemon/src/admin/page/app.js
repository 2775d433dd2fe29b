// Surveys the daemon once a second, and keeps the graph, the verdict and the panel up to date.

import { Unauthorized, follow, get, useToken } from "./api.js";
import { banner } from "./changes.js";
import { nodePanel, overview, stagePanel } from "./details.js";
import { byId, fill, make, reason, setText, showing } from "./dom.js";
import { Graph } from "./graph.js";
import { Rates } from "./rates.js";
import { summarise, verdictLine } from "./verdict.js";

/** @import {Configuration, Operator, Pipeline, Plugin, Updates} from "./api.js" */
/** @import {Panel, Selection, Survey} from "./details.js" */

const [find, token] = ["find", "token"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));
const chooser = /** @type {HTMLSelectElement} */ (byId("pipeline"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const graph = new Graph((operator) => select({ operator }));
const showVerdict = verdictLine(({ operator, pipeline }) => (pipeline ? choose(pipeline) : select({ operator })));
const showBanner = banner();
const showNames = showing(chooser, (/** @type {string[]} */ names) => names.map((name) => new Option(name, name)));

/** The address holds the pipeline and the selection, so that a view can be bookmarked. */
let address = new URLSearchParams();
/** @type {Survey | undefined} */
let survey;
/** @type {Panel} */
let panel = { children: [] };
/** @type {Updates} */
let ports = {};
/** What the graph and the panel were made from. Each is made anew only when that changes, so what is typed stays. */
let [graphShape, panelShape] = ["", ""];
let [following, viewing] = [new AbortController(), new AbortController()];

/** @param {boolean} isStep Whether Back is to return to the address before. */
function remember(isStep) {
  if (location.hash !== `#${address}`) history[isStep ? "pushState" : "replaceState"](null, "", `#${address}`);
}

/**
 * The address names a node, since ids may change at a restart. `part` counts the operators of a query.
 * @param {Pipeline} pipeline
 * @returns {Selection}
 */
function selected({ operators }) {
  const find = (/** @type {string} */ key) =>
    operators.filter(({ node }) => node === address.get(key)).at(Number(address.get("part")))?.id;
  return {
    operator: find("node") ?? Number(address.get("operator")),
    stage: find("stage-of") ?? Number(address.get("stage")),
  };
}

/**
 * @param {Selection} selection
 * @param {boolean} isStep Whether the user has asked for it.
 */
function select(selection, isStep = true) {
  if (!survey) return;
  const { pipeline } = survey;
  const operator = pipeline.operators.find(({ id }) => id === selection.operator);
  const stage = pipeline.stages.find(({ operators }) => operators[0] === selection.stage);
  const named = operator ?? pipeline.operators.find(({ id }) => id === stage?.operators[0]);
  const members = pipeline.operators.filter(({ node }) => node === named?.node);
  address = new URLSearchParams({ pipeline: pipeline.name });
  if (named) address.set(operator ? "node" : "stage-of", named.node);
  if (named && named !== members[0]) address.set("part", String(members.indexOf(named)));
  remember(isStep);

  const outline = (/** @type {Operator} */ one) => [
    one.id,
    one.name,
    one.variables,
    one.ports,
    one.kept,
    Object.keys(one.in),
  ];
  const shown = named ? members.map(outline) : [...new Set(pipeline.operators.flatMap((one) => one.variables))];
  const shape = JSON.stringify([`${address}`, shown, stage, document.documentElement.dataset.theme]);
  graph.mark(operator ? [operator.id] : (stage?.operators ?? []), isStep || panelShape !== shape);
  if (panelShape !== (panelShape = shape)) {
    viewing.abort();
    viewing = new AbortController();
    if (operator) panel = nodePanel(pipeline, operator, select, viewing.signal);
    else panel = stage ? stagePanel(pipeline, stage, select) : overview(pipeline, select);
    const details = byId("details");
    if (details.contains(document.activeElement)) details.focus();
    fill(details, ...panel.children);
    details.scrollTo(0, 0);
    panel.follow?.(ports);
  }
  panel.update?.(survey);
}

/** @param {string} pipeline */
function choose(pipeline) {
  address = new URLSearchParams({ pipeline });
  remember(true);
  refresh();
}

/** @param {string} name */
function open(name) {
  following.abort();
  [following, ports] = [new AbortController(), Object.create(null)];
  document.title = `${name} · Headgate`;
  follow(name, following.signal, (updates) => {
    for (const [node, changed] of Object.entries(updates)) ports[node] = { ...ports[node], ...changed };
    panel.follow?.(updates);
  });
}

/**
 * @param {Pipeline} pipeline
 * @param {Pipeline[]} all
 * @param {Plugin[]} everyPlugin
 */
function show(pipeline, all, everyPlugin) {
  const rates = survey?.pipeline.name === pipeline.name ? survey.rates : (open(pipeline.name), new Rates());
  const plugins = everyPlugin
    .map((plugin) => ({ ...plugin, nodes: plugin.nodes.filter((user) => user.pipeline === pipeline.name) }))
    .filter(({ nodes }) => nodes.length);
  survey = { pipeline, rates, plugins };
  rates.add(pipeline);
  const fixed = pipeline.operators.map(({ id, name, node, description }) => [id, name, node, description]);
  if (graphShape !== (graphShape = JSON.stringify([pipeline.name, pipeline.links, fixed]))) {
    graph.build(pipeline);
    fill(byId("names"), ...pipeline.operators.map(({ name, node }) => make("option", { value: name }, node)));
  }
  select(selected(pipeline), false);
  graph.update(pipeline, rates);
  showVerdict(summarise(pipeline, all, rates, plugins));
}

/** @param {boolean} hasNewToken */
async function refresh(hasNewToken = false) {
  try {
    /** @type {[{pipelines: Pipeline[], configuration: Configuration}, Plugin[]]} */
    const [{ pipelines, configuration }, plugins] = await Promise.all([get("pipelines"), get("plugins")]);
    const pipeline = pipelines.find(({ name }) => name === address.get("pipeline")) ?? pipelines[0];
    byId("login").hidden = true;
    setText(byId("login-problem"), "");
    showBanner(configuration);
    main.hidden = chooser.hidden = find.hidden = !pipeline;
    main.inert = false;
    showNames(pipelines.map(({ name }) => name));
    if (!pipeline) return showVerdict({ tone: "calm", title: "The daemon has no pipeline yet", findings: [] });
    if (chooser.value !== pipeline.name) chooser.value = pipeline.name;
    // A node means nothing in another pipeline.
    if (address.get("pipeline") !== pipeline.name) address = new URLSearchParams();
    show(pipeline, pipelines, plugins);
  } catch (error) {
    const needsToken = error instanceof Unauthorized;
    main.inert = true;
    if (needsToken) main.hidden = chooser.hidden = find.hidden = true;
    byId("login").hidden = !needsToken;
    if (needsToken && hasNewToken) setText(byId("login-problem"), "The daemon does not accept this token.");
    const findings = needsToken
      ? [{ message: "unless `daemon.token` is set, each start has a new token" }]
      : [{ message: `${reason(error)}; trying again` }];
    showVerdict({
      tone: needsToken ? "calm" : "bad",
      title: needsToken ? "Not connected" : "The daemon does not answer",
      findings,
    });
  }
}

function readAddress() {
  address = new URLSearchParams(location.hash.slice(1));
  const given = address.get("token");
  if (given) useToken(given);
  address.delete("token");
  remember(false);
  refresh(Boolean(given));
}

/** @param {string | null} chosen */
function useTheme(chosen) {
  const theme = chosen ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = other === "dark" ? "Dark" : "Light";
  byId("theme").onclick = () => {
    localStorage.setItem("headgate-theme", other);
    useTheme(other);
  };
  if (survey) select(selected(survey.pipeline), false);
}

chooser.onchange = () => choose(chooser.value);
find.oninput = () => find.setCustomValidity("");
find.onchange = () => {
  const [text, all] = [find.value.trim().toLowerCase(), survey?.pipeline.operators ?? []];
  const matching = (/** @type {(name: string) => boolean} */ test) =>
    all.findLast(({ name, node }) => [name, node].some((own) => test(own.toLowerCase())));
  const found = text && (matching((name) => name === text) ?? matching((name) => name.includes(text)));
  if (!found) {
    find.setCustomValidity(text && "No operator has such a name.");
    find.reportValidity();
    return;
  }
  find.value = "";
  select({ operator: found.id });
  graph.focus(found.id);
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(token.value.trim());
  refresh(true);
};
addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement) return;
  if (event.key === "Escape") select({});
  if (event.key !== "/") return;
  event.preventDefault();
  find.focus();
});
addEventListener("hashchange", readAddress);
matchMedia("(prefers-color-scheme: dark)").onchange = () => useTheme(localStorage.getItem("headgate-theme"));

readAddress();
useTheme(localStorage.getItem("headgate-theme"));
for (;;) {
  await new Promise((resume) => setTimeout(resume, 1000));
  if (!document.hidden || !survey) await refresh();
}
