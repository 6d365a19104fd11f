// Plots of `[time, value]` series.

import { HISTORY_MS } from "./cluster.js";
import { compact, div, h, muted } from "./dom.js";

/** @import { Series } from "./types.js" */

const SHORTEST_SPAN_MS = 30 * 1000;

/**
 * A plot with axes, which stretches with its card.
 * @param {Series} series
 * @param {string} tone
 */
export function chart(series, tone) {
  if (series.length < 2) return div("chart waiting", muted("Collecting…"));
  const top = roundUp(Math.max(...series.map(([, value]) => value)));
  const span = spanOf(series);
  /** @param {number} ms */
  const ago = (ms) =>
    ms < 90_000 ? `${Math.round(ms / 1000)} s ago` : `${(ms / 60_000).toFixed(1)} min ago`;
  return div(
    `chart ${tone}`,
    div("y axis", ...[top, top / 2, 0].map((value) => h("span", {}, compact(value)))),
    area(series, top, span),
    div("x axis", ...[ago(span), ago(span / 2), "now"].map((label) => h("span", {}, label))),
  );
}

/**
 * The shape alone, for a table's cell.
 * @param {Series | undefined} series
 * @param {string} tone
 */
export function sparkline(series = [], tone) {
  const top = Math.max(1, ...series.map(([, value]) => value));
  return div(`sparkline ${tone}`, series.length > 1 && area(series, top, spanOf(series)));
}

/** @param {Series} series */
function spanOf(series) {
  const covered = series[series.length - 1][0] - series[0][0];
  return Math.min(Math.max(covered, SHORTEST_SPAN_MS), HISTORY_MS);
}

/**
 * @param {Series} series
 * @param {number} top
 * @param {number} span
 */
function area(series, top, span) {
  const end = series[series.length - 1][0];
  /** @param {number} time */
  const x = (time) => (100 - ((end - time) / span) * 100).toFixed(2);
  const line = series.map(
    ([time, value]) => `${x(time)},${(100 - (value / top) * 100).toFixed(2)}`,
  );
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  plot.append(
    svg("polygon", { points: `${x(series[0][0])},100 ${line.join(" ")} 100,100` }),
    svg("polyline", { points: line.join(" ") }),
  );
  return plot;
}

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8].map((step) => step * unit).find((top) => top >= value) ?? 10 * unit;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
