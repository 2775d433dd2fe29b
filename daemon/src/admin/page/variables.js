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
  // An `input` would strip the line ends from a text.
  const input = make("textarea", { ariaLabel: `$${name}`, spellcheck: false, rows: 1 });
  const [about, problem] = [make("small"), make("p", { className: "problem", role: "alert" })];
  /** @type {unknown} */
  let present;
  let [shown, nodesDiffer, isDefault] = ["", false, false];
  const write = async (/** @type {string} */ method, /** @type {string} */ body) => {
    try {
      await call(route, { method, body });
      fill(problem);
      input.value = shown;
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
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  };
  element.onsubmit = (event) => {
    event.preventDefault();
    const reference = /\$\{(env|file):/;
    // What is shown of a secret is its reference, which must not take its place.
    if (isDefault && reference.test(shown) && reference.test(input.value)) {
      fill(
        problem,
        ...prose(
          "The value holds a secret, and `${…}` would replace it as plain text. Give the secret a variable of its own.",
        ),
      );
    } else if (input.value === shown && present !== undefined && !nodesDiffer) {
      fill(problem, "That is the value already.");
    } else {
      write("PATCH", `{${JSON.stringify(name)}:${asJson(input.value, present)}}`);
    }
  };
  const update = (/** @type {Variable[]} */ holders) => {
    const [first] = holders;
    const text = typeof first?.value === "string" ? first.value : (JSON.stringify(first?.value) ?? "");
    const lines = text.split(/\r\n?|\n/);
    // What is being typed stays.
    if (input.value === shown && shown !== lines.join("\n")) input.value = text;
    [shown, present, isDefault] = [lines.join("\n"), first?.value, !first?.time];
    input.rows = Math.min(lines.length, 8);
    unset.disabled = !holders.some(({ time }) => time);
    element.classList.toggle("missing", !first);
    nodesDiffer = new Set(holders.map(({ value }) => JSON.stringify(value))).size > 1;
    const remarks = first && [
      first.time ? `from ${first.origin}, ${new Date(first.time).toLocaleString()}` : first.origin,
      nodesDiffer && ` in ${first.node}; other nodes differ`,
      first.until && `; ends ${new Date(first.until).toLocaleString()}`,
      first.hides && `; hides ${JSON.stringify(first.hides.value)} from ${first.hides.origin}`,
    ];
    setText(about, remarks?.filter(Boolean).join("") ?? "no value has arrived");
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
