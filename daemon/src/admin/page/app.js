// Surveys the daemon once a second, and keeps the graph, the verdict and the panel up to date.

import { Unauthorized, follow, get, useToken } from "./api.js";
import { nodePanel, overview, stagePanel } from "./details.js";
import { byId, fill, make, reason, showing } from "./dom.js";
import { Graph } from "./graph.js";
import { Rates } from "./rates.js";
import { judge, verdictLine } from "./verdict.js";

/** @import {Pipeline, Plugin, Updates} from "./api.js" */
/** @import {Panel, Selection, Survey} from "./details.js" */

const [find, token] = ["find", "token"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));
const chooser = /** @type {HTMLSelectElement} */ (byId("pipeline"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const graph = new Graph((operator) => select({ operator }));
const showVerdict = verdictLine((operator) => select({ operator }));
const showNames = showing(chooser, (/** @type {string[]} */ names) => names.map((name) => new Option(name, name)));

/** The address holds the pipeline and the selection, so that a view can be bookmarked. */
let address = new URLSearchParams();
/** @type {Survey | undefined} */
let survey;
/** @type {Panel} */
let panel = { children: [] };
/** @type {Updates} */
let ports = {};
let shape = "";
let [following, viewing] = [new AbortController(), new AbortController()];

const remember = () => history.replaceState(null, "", `#${address}`);

/** @returns {Selection} */
const selected = () => ({ operator: Number(address.get("operator")), stage: Number(address.get("stage")) });

/** @param {Selection} selection */
function select(selection) {
  if (!survey) return;
  const { pipeline } = survey;
  const operator = pipeline.operators.find(({ id }) => id === selection.operator);
  const stage = pipeline.stages.find(({ operators }) => operators[0] === selection.stage);
  address = new URLSearchParams({ pipeline: pipeline.name });
  if (operator) address.set("operator", String(operator.id));
  else if (stage) address.set("stage", String(selection.stage));
  remember();

  viewing.abort();
  viewing = new AbortController();
  if (operator) panel = nodePanel(pipeline, operator, select, viewing.signal);
  else panel = stage ? stagePanel(pipeline, stage, select) : overview(pipeline, select);
  const details = byId("details");
  if (details.contains(document.activeElement)) details.focus();
  fill(details, ...panel.children);
  details.scrollTo(0, 0);
  graph.mark(operator ? [operator.id] : (stage?.operators ?? []));
  panel.update?.(survey);
  panel.follow?.(ports);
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
 * @param {Plugin[]} everyPlugin
 */
function show(pipeline, everyPlugin) {
  const rates = survey?.pipeline.name === pipeline.name ? survey.rates : (open(pipeline.name), new Rates());
  const plugins = everyPlugin
    .map((plugin) => ({ ...plugin, nodes: plugin.nodes.filter((user) => user.pipeline === pipeline.name) }))
    .filter(({ nodes }) => nodes.length);
  survey = { pipeline, rates, plugins };
  rates.add(pipeline);
  const fixed = pipeline.operators.map(({ name, description, ports, kept }) => [name, description, ports, kept]);
  if (shape === (shape = JSON.stringify([pipeline.name, pipeline.links, fixed]))) {
    panel.update?.(survey);
  } else {
    graph.build(pipeline);
    fill(byId("names"), ...pipeline.operators.map(({ name, node }) => make("option", { value: name }, node)));
    select(selected());
  }
  graph.update(pipeline, rates);
  showVerdict(judge(pipeline, rates, plugins));
}

async function refresh() {
  try {
    /** @type {[{pipelines: Pipeline[]}, Plugin[]]} */
    const [{ pipelines }, plugins] = await Promise.all([get("pipelines"), get("plugins")]);
    const pipeline = pipelines.find(({ name }) => name === address.get("pipeline")) ?? pipelines[0];
    byId("login").hidden = true;
    main.hidden = chooser.hidden = find.hidden = !pipeline;
    main.inert = false;
    showNames(pipelines.map(({ name }) => name));
    if (!pipeline) return showVerdict({ tone: "calm", title: "The daemon has no pipeline yet", findings: [] });
    if (chooser.value !== pipeline.name) chooser.value = pipeline.name;
    // An id means nothing in another pipeline.
    if (address.get("pipeline") !== pipeline.name) address = new URLSearchParams();
    show(pipeline, plugins);
  } catch (error) {
    const needsToken = error instanceof Unauthorized;
    main.inert = true;
    if (needsToken) main.hidden = chooser.hidden = find.hidden = true;
    byId("login").hidden = !needsToken;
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
  remember();
  shape = "";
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
  select(selected());
}

chooser.onchange = () => {
  address = new URLSearchParams({ pipeline: chooser.value });
  refresh();
};
find.onchange = () => {
  const [text, all] = [find.value.trim().toLowerCase(), survey?.pipeline.operators ?? []];
  const matching = (/** @type {(name: string) => boolean} */ test) =>
    all.findLast(({ name, node }) => [name, node].some((own) => test(own.toLowerCase())));
  const found = text && (matching((name) => name === text) ?? matching((name) => name.includes(text)));
  if (!found) return;
  find.value = "";
  select({ operator: found.id });
  graph.focus(found.id);
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(token.value.trim());
  refresh();
};
addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLInputElement) return;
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
  if (!document.hidden || !survey) await refresh();
  await new Promise((resume) => setTimeout(resume, 1000));
}
