// Events as a table, or as a visualization.

import { make } from "./dom.js";

/** @import {Row} from "./api.js" */

const [MOST_COLUMNS, LONGEST_CELL] = [200, 2000];

/** @param {unknown} value */
function cell(value) {
  const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const kind = typeof value === "string" ? "" : /^[-\d]/.test(text) ? "number" : value === null ? "null" : "json";
  const shown = text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text;
  return make("td", { className: kind, title: text.length > 40 ? shown : "" }, shown);
}

/**
 * @param {Row[]} rows
 * @param {number} [first] The number of the first row, if they have numbers.
 */
export function table(rows, first) {
  const all = [...new Set(rows.flatMap(Object.keys))];
  const columns = all.slice(0, MOST_COLUMNS);
  const lines = rows.map((row) => columns.map((name) => cell(Object.hasOwn(row, name) ? row[name] : undefined)));
  const title = (/** @type {string} */ name, /** @type {number} */ place) =>
    make("th", { scope: "col", className: lines[0][place].className === "number" ? "number" : "" }, name);
  const numbered = (/** @type {string} */ text) => first !== undefined && make("th", { className: "ordinal" }, text);
  return make(
    "table",
    {},
    all.length > columns.length && make("caption", {}, `${all.length - columns.length} more columns are in the export`),
    make("thead", {}, make("tr", {}, numbered("#"), ...columns.map(title))),
    make("tbody", {}, ...lines.map((cells, place) => make("tr", {}, numbered(String((first ?? 0) + place)), ...cells))),
  );
}

/**
 * Its scripts run as an origin of their own, which has no token and can load nothing.
 * @param {Row} row
 * @param {string} title
 */
export function visualization(row, title) {
  const frame = make("iframe", { title });
  frame.sandbox.add("allow-scripts");
  const send = () => {
    const { color, colorScheme } = getComputedStyle(frame);
    frame.contentWindow?.postMessage({ html: String(row["html-content"]), color, scheme: colorScheme }, "*");
  };
  frame.addEventListener("load", send, { once: true });
  frame.src = "page/frame.html";
  return frame;
}
