// Makes elements. Text is only ever added as text, so nothing from a pipeline can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Node[]} children
 */
export function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Leaves text that has not changed alone, so that it can be selected.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Fills an element anew only when what it shows has changed, so that focus and selection stay.
 * @template T
 * @param {Element} element
 * @param {(value: T) => Child[]} render
 * @returns {(value: T) => void}
 */
export function showing(element, render) {
  let shown = "";
  return (value) => {
    if (shown !== (shown = JSON.stringify([value]))) fill(element, ...render(value));
  };
}

/**
 * A message of the daemon, with what stands in backticks as code.
 * @param {string} message
 */
export const prose = (message) =>
  message.split(/`([^`]*)`/).map((part, place) => (place % 2 ? make("code", {}, part) : part));

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} className
 */
export const button = (label, onclick, className = "") => make("button", { type: "button", className, onclick }, label);

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const section = (title, ...children) => make("section", {}, make("h3", {}, title), ...children);

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number */
export const short = (number) => compact.format(number >= 10 && number < 1000 ? Math.round(number) : number);

/** @param {number} number */
export const whole = (number) => number.toLocaleString("en");
