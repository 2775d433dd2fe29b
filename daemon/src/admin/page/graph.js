// The live graph: a card for each operator, over the links between them.

import { byId, draw, fill, make, setText, short } from "./dom.js";
import { HEIGHT, WIDTH, layOut } from "./layout.js";
import { given, passed } from "./rates.js";

/** @import {Operator, Pipeline} from "./api.js" */
/** @import {Wire} from "./layout.js" */
/** @import {Rates} from "./rates.js" */

/** Below this, text cannot be read. A larger graph scrolls instead, until its reader zooms out. */
const READABLE = 0.75;
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * A word for how an operator is doing, and its colour.
 * @param {Operator} operator
 * @returns {[string, string]}
 */
export function condition({ status, error, backpressure, role }) {
  if (status === "paused") return ["paused", "bad"];
  if (backpressure && role === "sink") return ["full", "bad"];
  if (error) return ["failing", "bad"];
  if (backpressure) return ["held back", "warn"];
  return [status, { running: "good", waiting: "warn", ended: "calm" }[status]];
}

/**
 * @param {Operator} operator
 * @param {() => void} onclick
 */
function card({ name, node, role, description }, onclick) {
  const [flow, errors, gauge] = ["flow", "errors", "gauge"].map((className) => make("span", { className }));
  const title = make("span", { className: "name" }, name);
  const subtitle = make("span", { className: "node" }, role === "operator" ? node : role);
  const element = make("button", { type: "button", className: `card ${role}`, title: description, onclick });
  fill(element, title, flow, subtitle, errors, gauge);
  const update = (/** @type {Operator} */ operator, /** @type {Rates} */ rates) => {
    const [word, tone] = condition(operator);
    element.dataset.tone = tone;
    setText(flow, word === "running" ? `${short(rates.of(operator.id, passed))}/s` : word);
    setText(errors, operator.out.err ? `${short(operator.out.err)} err` : "");
    gauge.style.width = `${(operator.buffer_fill ?? 0) * 100}%`;
  };
  return { element, update };
}

/** @param {Wire} wire */
function wire({ link, path, x, y }) {
  const kind = link.kind === "control" || link.kind === "table" ? "control" : link.port === "err" ? "err" : "data";
  const line = draw("path", { d: path, class: `wire ${kind}`, "marker-end": `url(#${kind}-arrow)` });
  const label = draw("text", { x, y, class: `label ${kind}` });
  const update = (/** @type {Rates} */ rates) => {
    const rate = rates.of(link.from, given(link.port));
    line.classList.toggle("flowing", rate > 0);
    setText(label, [link.port === "out" ? "" : link.port, rate ? `${short(rate)}/s` : ""].join(" ").trim());
  };
  return { link, line, label, update };
}

/** @param {string} kind */
const arrow = (kind) =>
  draw(
    "marker",
    {
      id: `${kind}-arrow`,
      markerWidth: 9,
      markerHeight: 9,
      refX: 6,
      refY: 4.5,
      orient: "auto",
      markerUnits: "userSpaceOnUse",
    },
    draw("path", { d: "M0 0.5L8 4.5L0 8.5z", class: `arrow ${kind}` }),
  );

export class Graph {
  #viewport = byId("viewport");
  #select;
  #zoom = 1;
  #pipeline = "";
  #layout = layOut({ name: "", operators: [], stages: [], links: [] });
  /** @type {Map<number, ReturnType<typeof card>>} */
  #cards = new Map();
  /** @type {ReturnType<typeof wire>[]} */
  #wires = [];

  /** @param {(id: number) => void} select */
  constructor(select) {
    this.#select = select;
    const viewport = this.#viewport;
    byId("zoom-in").onclick = () => this.#scale(this.#zoom * 1.25);
    byId("zoom-out").onclick = () => this.#scale(this.#zoom / 1.25);
    byId("zoom-fit").onclick = () => this.#scale(this.#fitting());
    viewport.onkeydown = (event) => this.#step(event);
    viewport.onpointermove = ({ buttons, movementX, movementY, pointerType }) => {
      if (buttons === 1 && pointerType === "mouse") viewport.scrollBy(-movementX, -movementY);
    };
  }

  /** @param {Pipeline} pipeline */
  build(pipeline) {
    const isAnother = this.#pipeline !== (this.#pipeline = pipeline.name);
    const [focused] = [...this.#cards].find(([, { element }]) => element === document.activeElement) ?? [];
    const { corners, wires, width, height } = (this.#layout = layOut(pipeline));
    this.#cards = new Map(pipeline.operators.map((one) => [one.id, card(one, () => this.#select(one.id))]));
    this.#wires = wires.map(wire);
    for (const [id, { element }] of this.#cards) {
      const [left, top] = [corners.get(id)?.x, corners.get(id)?.y].map((length) => `${length}px`);
      Object.assign(element.style, { left, top, width: `${WIDTH}px`, height: `${HEIGHT}px` });
    }
    const drawn = [...this.#wires.map(({ line }) => line), ...this.#wires.map(({ label }) => label)];
    const sheet = draw(
      "svg",
      { width, height, "aria-hidden": "true" },
      ...["data", "control", "err"].map(arrow),
      ...drawn,
    );
    fill(byId("canvas"), sheet, ...Array.from(this.#cards.values(), ({ element }) => element));
    this.#scale(isAnother ? Math.max(READABLE, this.#fitting()) : this.#zoom);
    if (focused !== undefined) this.focus(focused);
    if (isAnother) this.#cards.values().next().value?.element.scrollIntoView({ block: "center", inline: "center" });
  }

  /**
   * @param {Pipeline} pipeline
   * @param {Rates} rates
   */
  update(pipeline, rates) {
    pipeline.operators.forEach((operator) => this.#cards.get(operator.id)?.update(operator, rates));
    this.#wires.forEach(({ update }) => update(rates));
  }

  /**
   * Marks these operators. Tab stops at the first alone, and arrows lead on from it.
   * @param {number[]} ids
   * @param {boolean} isNew Brings the first into view.
   */
  mark(ids, isNew) {
    const stop = ids[0] ?? this.#cards.keys().next().value;
    for (const [id, { element }] of this.#cards) {
      element.ariaPressed = String(ids.includes(id));
      element.tabIndex = id === stop ? 0 : -1;
    }
    for (const { link, line } of this.#wires) {
      line.classList.toggle("marked", ids.includes(link.from) || ids.includes(link.to));
    }
    if (isNew) this.#cards.get(ids[0])?.element.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  /** @param {number} id */
  focus(id) {
    this.#cards.get(id)?.element.focus();
  }

  #fitting() {
    const { clientWidth, clientHeight } = this.#viewport;
    return Math.min(1, clientWidth / this.#layout.width, clientHeight / this.#layout.height);
  }

  /** @param {number} zoom */
  #scale(zoom) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.#viewport;
    const growth = Math.min(2, Math.max(0.03, zoom)) / this.#zoom;
    this.#zoom *= growth;
    byId("canvas").style.scale = String(this.#zoom);
    const [width, height] = [this.#layout.width, this.#layout.height].map(
      (size) => `${Math.floor(size * this.#zoom)}px`,
    );
    Object.assign(byId("extent").style, { width, height });
    this.#viewport.scrollTo(
      (scrollLeft + clientWidth / 2) * growth - clientWidth / 2,
      (scrollTop + clientHeight / 2) * growth - clientHeight / 2,
    );
  }

  /**
   * An arrow key selects the nearest card in its direction.
   * @param {KeyboardEvent} event
   */
  #step(event) {
    const [from] = [...this.#cards].find(([, { element }]) => element === event.target) ?? [];
    const [here, way] = [this.#layout.corners.get(from ?? 0), ARROWS[event.key]];
    if (!here || !way) return;
    event.preventDefault();
    const candidates = [...this.#layout.corners].map(([id, { x, y }]) => {
      const [across, down] = [x - here.x, y - here.y];
      return { id, ahead: across * way[0] + down * way[1], distance: Math.abs(across) + Math.abs(down) * 100 };
    });
    const [nearest] = candidates.filter(({ ahead }) => ahead > 1).sort((left, right) => left.distance - right.distance);
    if (!nearest) return;
    this.#select(nearest.id);
    this.focus(nearest.id);
  }
}
