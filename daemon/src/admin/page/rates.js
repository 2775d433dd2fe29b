// Rates, from the counts of the last minute.

/** @import {Operator, Pipeline} from "./api.js" */
/** @typedef {(operator: Operator) => number} Count */

const KEPT = 61;
/** A rate is over this many surveys, so that a slow source does not flicker. */
const SPAN = 3;

/** @param {Record<string, number>} counts */
const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

/** @type {(port: string) => Count} */
export const given = (port) => (operator) => operator.out[port] ?? 0;
/** @type {Count} */
export const passed = (operator) => sum({ ...operator.out, err: 0, metrics: 0 });

export class Rates {
  /** @type {{time: number, operators: Map<number, Operator>}[]} */
  #surveys = [];

  /** @param {Pipeline} pipeline */
  add(pipeline) {
    const operators = new Map(pipeline.operators.map((operator) => [operator.id, operator]));
    this.#surveys = [...this.#surveys.slice(1 - KEPT), { time: performance.now() / 1000, operators }];
  }

  /**
   * For one second, now or some surveys ago.
   * @param {number} id
   * @param {Count} count
   */
  of(id, count, ago = 0) {
    const end = this.#surveys.length - 1 - ago;
    const [earlier, later] = [this.#surveys[Math.max(0, end - SPAN)], this.#surveys[end]];
    const [before, after] = [earlier?.operators.get(id), later?.operators.get(id)];
    if (!before || !after || earlier === later) return 0;
    return Math.max(0, count(after) - count(before)) / (later.time - earlier.time);
  }

  /**
   * The newest first.
   * @param {number} id
   * @param {Count} count
   */
  history(id, count) {
    return this.#surveys.slice(1).map((_, ago) => this.of(id, count, ago));
  }
}
