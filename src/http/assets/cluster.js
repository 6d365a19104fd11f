// The latest look at the cluster, and the history that the plots are drawn from.
// The node keeps no history: it starts when the page is opened.

import { call, sum } from "./dom.js";

/** @import { Amount, Overview, Series } from "./types.js" */

export const HISTORY_MS = 5 * 60 * 1000;

/**
 * Its `time` is not a number until the first look.
 * @type {Partial<Overview> & Pick<Overview, "nodes" | "topics" | "groups" | "time">}
 */
export const cluster = { nodes: [], topics: [], groups: [], time: NaN, rate: null, lag: 0 };

/**
 * Lists of `[time, value]`: for the cluster, and for each topic and group by name.
 * @type {Record<"rate" | "lag", Series> & Record<"topics" | "groups", Map<string, Series>>}
 */
export const history = { rate: [], lag: [], topics: new Map(), groups: new Map() };

export async function refresh() {
  const next = await call("overview");
  const seconds = (next.time - cluster.time) / 1000;
  const before = new Map(cluster.topics.map((topic) => [topic.name, topic]));
  for (const topic of next.topics) {
    const old = before.get(topic.name);
    // A partition without a leader is missing from the sum, and would come back as a burst.
    topic.rate =
      old?.end != null && topic.end != null && old.offline === topic.offline && seconds > 0
        ? Math.max(topic.end - old.end, 0) / seconds
        : null;
    topic.records = topic.end == null ? null : topic.end - (topic.start ?? 0);
  }
  const own = next.topics.filter((topic) => !topic.internal);
  next.rate = seconds > 0 && !next.problem ? sum(own, (topic) => topic.rate) : null;
  const partial = next.problem || next.groups.some((group) => group.lag === null);
  next.lag = partial ? null : sum(next.groups, (group) => group.lag);
  Object.assign(cluster, next);

  extend(history.rate, next.rate);
  extend(history.lag, next.lag);
  history.topics = extendEach(history.topics, next.topics, (topic) => topic.rate);
  if (!next.problem) history.groups = extendEach(history.groups, next.groups, (group) => group.lag);
}

/**
 * @param {Series} series
 * @param {Amount} value
 */
function extend(series, value) {
  if (value != null) series.push([cluster.time, value]);
  while (series.length && series[0][0] < cluster.time - HISTORY_MS) series.shift();
  return series;
}

/**
 * @template {{ name: string }} Item
 * @param {Map<string, Series>} all
 * @param {Item[]} items
 * @param {(item: Item) => Amount} value
 */
function extendEach(all, items, value) {
  return new Map(items.map((item) => [item.name, extend(all.get(item.name) ?? [], value(item))]));
}
