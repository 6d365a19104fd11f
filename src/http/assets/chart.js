// Plots of `[time, value]` series.

import { HISTORY_MS } from "./cluster.js";
import { compact, div, h, muted } from "./dom.js";

const SHORTEST_SPAN_MS = 30 * 1000;

/** A plot with axes, which stretches with its card. */
export function chart(series, tone) {
  if (series.length < 2) return div("chart waiting", muted("Collecting…"));
  const top = roundUp(Math.max(...series.map(([, value]) => value)));
  const span = spanOf(series);
  const ago = (ms) =>
    ms < 90_000 ? `${Math.round(ms / 1000)} s ago` : `${(ms / 60_000).toFixed(1)} min ago`;
  return div(
    `chart ${tone}`,
    div("y axis", ...[top, top / 2, 0].map((value) => h("span", {}, compact(value)))),
    area(series, top, span),
    div("x axis", ...[ago(span), ago(span / 2), "now"].map((label) => h("span", {}, label))),
  );
}

/** The shape alone, for a table's cell. */
export function sparkline(series = [], tone) {
  const top = Math.max(1, ...series.map(([, value]) => value));
  return div(`sparkline ${tone}`, series.length > 1 && area(series, top, spanOf(series)));
}

function spanOf(series) {
  return Math.min(Math.max(series.at(-1)[0] - series[0][0], SHORTEST_SPAN_MS), HISTORY_MS);
}

function area(series, top, span) {
  const end = series.at(-1)[0];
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

/** The next round number whose half is round too. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= value);
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
