// The variables that reach a node or a pipeline, each of which can be set.

import { call, getExactly } from "./api.js";
import { button, fill, make, prose, reason, setText } from "./dom.js";

/** @import {Variable} from "./api.js" */

/**
 * As `headgate set` reads it: JSON, or else a string. What is a string now stays one.
 * @param {string} text
 * @param {unknown} present
 */
function asJson(text, present) {
  try {
    JSON.parse(text);
    return typeof present === "string" ? JSON.stringify(text) : text;
  } catch {
    return JSON.stringify(text);
  }
}

/**
 * @param {string} route
 * @param {string} name
 * @param {() => Promise<void>} refresh
 */
function editor(route, name, refresh) {
  const input = make("input", { ariaLabel: `$${name}`, spellcheck: false, autocomplete: "off" });
  const [about, problem] = [make("small"), make("p", { className: "problem", role: "alert" })];
  /** @type {unknown} */
  let present;
  const write = async (/** @type {string} */ method, /** @type {string} */ body) => {
    try {
      await call(route, { method, body });
      fill(problem);
      input.value = input.defaultValue;
      await refresh();
    } catch (error) {
      fill(problem, ...prose(reason(error)));
    }
  };
  const unset = button("Unset", () => write("DELETE", JSON.stringify([name])));
  const element = make("form", { className: "variable" });
  fill(
    element,
    make("code", {}, `$${name}`),
    input,
    make("button", { className: "primary" }, "Set"),
    unset,
    about,
    problem,
  );
  element.onsubmit = (event) => {
    event.preventDefault();
    // What is shown may be the mask of a secret, which must not take its place.
    if (input.value === input.defaultValue && present !== undefined) return;
    write("PATCH", `{${JSON.stringify(name)}:${asJson(input.value, present)}}`);
  };
  const update = (/** @type {Variable[]} */ holders) => {
    const [first] = holders;
    const text = typeof first?.value === "string" ? first.value : (JSON.stringify(first?.value) ?? "");
    // What is being typed stays.
    if (input.value === input.defaultValue && input.value !== text) input.value = text;
    [input.defaultValue, present] = [text, first?.value];
    unset.disabled = !holders.some(({ time }) => time);
    element.classList.toggle("missing", !first);
    const differs = new Set(holders.map(({ value }) => JSON.stringify(value))).size > 1;
    const stamp = first?.time ? `from ${first.origin}, ${new Date(first.time).toLocaleString()}` : first?.origin;
    setText(
      about,
      first ? `${stamp}${differs ? ` in ${first.node}; other nodes differ` : ""}` : "no value has arrived",
    );
  };
  return { element, update };
}

/**
 * @param {string} owner The route of a node or a pipeline.
 * @param {string[]} names
 */
export function variables(owner, names) {
  const route = `${owner}/variables`;
  const refresh = async () => {
    /** @type {Variable[]} */
    const all = await getExactly(route);
    editors.forEach(({ update }, place) => update(all.filter(({ name }) => name === names[place])));
  };
  const editors = names.map((name) => editor(route, name, refresh));
  let isBusy = false;
  // An engine that hangs does not answer, and the verdict says so when the daemon is gone.
  const update = async () => {
    if (isBusy || !names.length) return;
    isBusy = true;
    await refresh().catch(() => {});
    isBusy = false;
  };
  return { element: make("div", {}, ...editors.map(({ element }) => element)), update };
}
