// Places a pipeline in rows, so that its links run downwards and seldom cross.

/** @import {Link, Pipeline} from "./api.js" */
/** @typedef {{x: number, row: number, width: number, above: Spot[], below: Spot[]}} Spot */
/** @typedef {{link: Link, path: string, x: number, y: number}} Wire */

export const [WIDTH, HEIGHT] = [208, 58];
const [ROW, GAP, MARGIN] = [112, 26, 48];

/**
 * The links that run downwards: all but those that would close a cycle.
 * @param {Link[]} links
 */
function forward(links) {
  const kept = links.filter(({ kind }) => kind === "data");
  for (const link of links.filter(({ kind }) => kind === "control" || kind === "table")) {
    const reached = new Set([link.to]);
    for (const id of reached) kept.filter(({ from }) => from === id).forEach(({ to }) => reached.add(to));
    if (!reached.has(link.from)) kept.push(link);
  }
  return kept;
}

/**
 * @param {Pipeline} pipeline
 * @param {Link[]} links
 */
function rowsOf({ operators }, links) {
  const rows = new Map(operators.map(({ id }) => [id, 0]));
  const row = (/** @type {number} */ id) => rows.get(id) ?? 0;
  for (let moved = links; moved.length;) {
    moved = links.filter(({ from, to }) => row(to) <= row(from) && rows.set(to, row(from) + 1));
  }
  // What nothing feeds stands just above its first reader.
  for (const { id } of operators.filter(({ id }) => !links.some(({ to }) => to === id))) {
    const readers = links.filter(({ from }) => from === id).map(({ to }) => row(to));
    if (readers.length) rows.set(id, Math.min(...readers) - 1);
  }
  return row;
}

/**
 * Moves each spot of a row as near to its neighbours as the others leave room for.
 * @param {Spot[]} row
 * @param {(spot: Spot) => Spot[]} neighbours
 */
function settle(row, neighbours) {
  const mean = (/** @type {Spot[]} */ spots) => spots.reduce((sum, { x }) => sum + x, 0) / spots.length;
  for (const spot of row) if (neighbours(spot).length) spot.x = mean(neighbours(spot));
  row.sort((left, right) => left.x - right.x);
  // Less the room that those before it need, each must not lie left of the last. Runs that would share their mean.
  /** @type {Spot[][]} */
  const runs = [];
  let used = 0;
  const offsets = row.map(({ width }) => (used += width + GAP) - (width + GAP) / 2);
  row.forEach((spot, place) => {
    spot.x -= offsets[place];
    let run = [spot];
    while (runs.length && mean(runs[runs.length - 1]) > mean(run)) run = [...(runs.pop() ?? []), ...run];
    runs.push(run);
  });
  runs.flatMap((run) => run.map(() => mean(run))).forEach((x, place) => (row[place].x = x + offsets[place]));
}

/** @param {Spot} spot */
const top = ({ row }) => MARGIN + row * ROW;

/**
 * @param {Link} link
 * @param {Spot[]} spots
 * @param {number} shift How far it runs beside the middle, to keep clear of other links between the same two.
 * @returns {Wire}
 */
function downwards(link, spots, shift) {
  const chain = spots.map((spot) => (spot.width ? { ...spot, x: spot.x + shift } : spot));
  const steps = chain.slice(1).map((spot, place) => {
    const [from, middle] = [chain[place], top(spot) - (ROW - HEIGHT) / 2];
    // A control port is beside the data's.
    const x = spot.x + (link.kind === "control" && spot.width ? (Math.sign(from.x - spot.x) || 1) * WIDTH * 0.3 : 0);
    return `C${from.x} ${middle} ${x} ${middle} ${x} ${top(spot) - 7}` + (spot.width ? "" : `v${HEIGHT + 7}`);
  });
  const [before, end] = chain.slice(-2);
  // A label goes where its link has most room: near the end at which links fan out.
  const share = end.above.length > 1 ? (before.below.length > 1 ? 0.5 : 0.3) : before.below.length > 1 ? 0.8 : 0.5;
  const [x, y] = [before.x + (end.x - before.x) * share, top(end) - (ROW - HEIGHT) * (0.72 - share * 0.36)];
  return { link, path: `M${chain[0].x} ${top(chain[0]) + HEIGHT}${steps.join("")}v4`, x, y };
}

/**
 * @param {Link} link
 * @param {Spot} from
 * @param {Spot} to
 * @returns {Wire}
 */
function backwards(link, from, to) {
  const [start, end] = [from.x + WIDTH / 2, to.x + WIDTH / 2 + 3];
  const [bend, first, last] = [Math.max(start, end) + 56, top(from) + HEIGHT * 0.7, top(to) + HEIGHT * 0.3];
  const path = `M${start} ${first}C${bend} ${first} ${bend} ${last} ${end} ${last}`;
  return { link, path, x: (start + end + 6 * bend) / 8, y: (first + last) / 2 };
}

/** @param {Pipeline} pipeline */
export function layOut(pipeline) {
  const links = forward(pipeline.links);
  const rowOf = rowsOf(pipeline, links);
  /** @type {Map<string, Spot>} */
  const spots = new Map();
  const spot = (/** @type {string} */ key, /** @type {number} */ row, /** @type {number} */ width) => {
    const found = spots.get(key) ?? { x: spots.size, row, width, above: [], below: [] };
    spots.set(key, found);
    return found;
  };
  const card = (/** @type {number} */ id) => spot(String(id), rowOf(id), WIDTH);
  pipeline.operators.forEach(({ id }) => card(id));

  // A long link keeps a lane free in each row that it passes. Those that leave by one port share theirs.
  const chainOf = (/** @type {Link} */ { from, port, to, kind }) => {
    const passed = Array.from({ length: rowOf(to) - rowOf(from) - 1 }, (_, step) => rowOf(from) + 1 + step);
    const chain = [card(from), ...passed.map((row) => spot(`${from} ${port} ${kind} ${row}`, row, 0)), card(to)];
    chain.slice(1).forEach((next, place) => {
      if (next.above.includes(chain[place])) return;
      next.above.push(chain[place]);
      chain[place].below.push(next);
    });
    return chain;
  };
  const chains = new Map(links.map((link) => [link, chainOf(link)]));

  const all = [...spots.values()];
  const depth = all.reduce((deepest, { row }) => Math.max(deepest, row), 0) + 1;
  const rows = Array.from({ length: depth }, (_, number) => all.filter(({ row }) => row === number));
  for (let sweep = 0; sweep < 4; sweep++) {
    rows.forEach((row) => settle(row, ({ above }) => above));
    rows.toReversed().forEach((row) => settle(row, ({ below }) => below));
  }
  rows.forEach((row) => settle(row, ({ above }) => above));
  const left = all.reduce((least, { x, width }) => Math.min(least, x - width / 2), Infinity);
  all.forEach((one) => (one.x += MARGIN - left));

  const wire = (/** @type {Link} */ link) => {
    const chain = chains.get(link);
    const parallel = links.filter(({ from, to, kind }) => from === link.from && to === link.to && kind === link.kind);
    const shift = ((parallel.indexOf(link) + 0.5) / parallel.length - 0.5) * WIDTH * 0.8;
    return chain ? downwards(link, chain, shift) : backwards(link, card(link.from), card(link.to));
  };
  return {
    corners: new Map(pipeline.operators.map(({ id }) => [id, { x: card(id).x - WIDTH / 2, y: top(card(id)) }])),
    wires: pipeline.links.map(wire),
    width: all.reduce((most, { x, width }) => Math.max(most, x + width / 2), 0) + MARGIN + 32,
    height: depth * ROW - (ROW - HEIGHT) + 2 * MARGIN,
  };
}
