// The latest look at the cluster, and the history that the plots are drawn from.
// The node keeps no history: it starts when the page is opened.

import { call, sum } from "./dom.js";

export const HISTORY_MS = 5 * 60 * 1000;

export const cluster = { nodes: [], topics: [], groups: [], rate: null, lag: 0 };

/** Lists of `[time, value]`: for the cluster, and for each topic and group by name. */
export const history = { rate: [], lag: [], topics: new Map(), groups: new Map() };

export async function refresh() {
  const next = await call("overview");
  const seconds = (next.time - cluster.time) / 1000;
  const before = new Map(cluster.topics.map((topic) => [topic.name, topic]));
  for (const topic of next.topics) {
    const old = before.get(topic.name);
    // A partition without a leader is missing from the sum, and would come back as a burst.
    const comparable = old?.end != null && topic.end != null && old.offline === topic.offline;
    topic.rate = comparable && seconds > 0 ? Math.max(topic.end - old.end, 0) / seconds : null;
    topic.records = topic.end == null ? null : topic.end - topic.start;
  }
  const own = next.topics.filter((topic) => !topic.internal);
  next.rate = seconds > 0 && !next.problem ? sum(own, (topic) => topic.rate) : null;
  next.lag = next.problem ? null : sum(next.groups, (group) => group.lag);
  Object.assign(cluster, next);

  extend(history.rate, next.rate);
  extend(history.lag, next.lag);
  history.topics = extendEach(history.topics, next.topics, (topic) => topic.rate);
  if (!next.problem) history.groups = extendEach(history.groups, next.groups, (group) => group.lag);
}

function extend(series, value) {
  if (value != null) series.push([cluster.time, value]);
  while (series.length && series[0][0] < cluster.time - HISTORY_MS) series.shift();
  return series;
}

function extendEach(all, items, value) {
  return new Map(items.map((item) => [item.name, extend(all.get(item.name) ?? [], value(item))]));
}
