// Calls the daemon. The shapes are those of /v1/openapi.json.

/**
 * @typedef {{name: string, kind: "table" | "visualization", label?: string}} Port
 * @typedef {{from: number, port: string, to: number, kind: "data" | "control" | "feedback" | "table"}} Link
 * @typedef {{name: string, description: string, operators: number[]}} Stage
 * @typedef {{operator: number, message: string}} Hindrance
 * @typedef {{tone: "good" | "calm" | "warn" | "bad", title: string, findings: Hindrance[]}} Verdict
 * @typedef {{name: string, operators: Operator[], stages: Stage[], links: Link[], verdict?: Verdict}} Pipeline
 * @typedef {{differs_from_files: boolean, rolled_back: boolean, refusal: string | null, guarded_until: string | null}} Configuration
 * @typedef {{time: string, error: string, place: string | null, input: string}} RecentError
 * @typedef {Record<string, unknown>} Row
 * @typedef {{kind: Port["kind"], rows: Row[], next: number, dropped: number, last: number}} Results
 * @typedef {Record<string, Record<string, {count: number, last: number | null}>>} Updates
 *
 * @typedef {object} Variable
 * @property {string} node
 * @property {string} name
 * @property {unknown} value
 * @property {string | null} time
 * @property {string} origin
 * @property {string} [until]
 * @property {{value: unknown, origin: string}} [hides]
 *
 * @typedef {object} Operator
 * @property {number} id
 * @property {string} name
 * @property {string} node
 * @property {"source" | "operator" | "sink" | "table"} role
 * @property {string} description
 * @property {string[]} variables
 * @property {Port[]} ports
 * @property {"running" | "waiting" | "paused" | "ended"} status
 * @property {string | null} error
 * @property {Record<string, number>} in
 * @property {Record<string, number>} out
 * @property {string[]} kept
 * @property {boolean} backpressure
 * @property {number | null} buffer_fill
 * @property {number | null} busy_seconds
 * @property {RecentError[]} [recent_errors]
 *
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string} version
 * @property {string} file
 * @property {{pipeline: string, node: string, isolation: string}[]} nodes
 * @property {string | null} previous
 * @property {boolean} rolled_back
 * @property {string | null} error
 */

export class Unauthorized extends Error {}

/** @param {string} token */
export const useToken = (token) => sessionStorage.setItem("headgate-token", token);

const tokenBytes = () => new TextEncoder().encode(sessionStorage.getItem("headgate-token") ?? "");

/**
 * @param {string} pipeline
 * @param {string} [node]
 */
export const routeOf = (pipeline, node) =>
  `pipelines/${encodeURIComponent(pipeline)}${node ? `/nodes/${encodeURIComponent(node)}` : ""}`;

/**
 * @param {string} route
 * @param {RequestInit} options
 */
export async function call(route, options = {}) {
  const headers = { Authorization: `Bearer ${String.fromCharCode(...tokenBytes())}` };
  const response = await fetch(`v1/${route}`, { ...options, headers });
  if (response.status === 401) throw new Unauthorized();
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  return response;
}

const exact = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);

/**
 * Where the browser can, a number that it would round or spell otherwise keeps its text.
 * @param {string} text
 */
export const parse = (text) =>
  JSON.parse(text, (_, value, /** @type {{source?: string}} */ { source } = {}) =>
    typeof value === "number" && source && source !== String(value) && exact.rawJSON ? exact.rawJSON(source) : value,
  );

/** @param {string} route */
export const get = async (route) => (await call(route, { signal: AbortSignal.timeout(10_000) })).json();

/**
 * For answers that hold the user's own values.
 * @param {string} route
 */
export const getExactly = async (route) => parse(await (await call(route)).text());

/**
 * Each line of an answer that goes on.
 * @param {string} route
 * @param {AbortSignal} signal
 */
export async function* lines(route, signal) {
  const reader = (await call(route, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part = await reader?.read(); part?.value; part = await reader?.read()) {
    const pieces = (unread + part.value).split("\n");
    unread = pieces.pop() ?? "";
    yield* pieces;
  }
}

/**
 * Follows a pipeline's ports until the signal says to stop, also through a restart of the daemon.
 * @param {string} pipeline
 * @param {AbortSignal} signal
 * @param {(updates: Updates) => void} receive
 */
export function follow(pipeline, signal, receive) {
  if (signal.aborted) return;
  const address = new URL(`v1/${routeOf(pipeline)}/live`, location.href).href.replace(/^http/, "ws");
  const token = Array.from(tokenBytes(), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const socket = new WebSocket(address, ["headgate", `bearer.${token}`]);
  const close = () => socket.close();
  signal.addEventListener("abort", close);
  socket.onmessage = ({ data }) => receive(JSON.parse(data));
  socket.onclose = () => {
    signal.removeEventListener("abort", close);
    setTimeout(follow, 2000, pipeline, signal, receive);
  };
}
