// The first page: health, throughput, lag and nodes.

import { chart } from "./chart.js";
import { cluster, history } from "./cluster.js";
import { badge, card, compact, count, counted, div, figures, heading, muted, sum } from "./dom.js";
import { groupColumns } from "./groups.js";
import { table } from "./table.js";
import { health, topicColumns } from "./topics.js";

/** @import { Broker, Page } from "./types.js" */
/** @import { Table } from "./table.js" */

const LISTED = 5;
const NODE_TONES = { Up: "good", Stopping: "warn", Down: "bad" };

/** @returns {Page} */
export function overviewPage() {
  const [summary, plots, identity] = [div("figures"), div("columns"), muted("")];
  /** @type {Table<Broker>} */
  const nodes = table(
    [
      { title: "Node", value: (node) => node.id, show: (node) => `Node ${node.id}` },
      {
        title: "State",
        value: (node) => node.state,
        show: (node) => badge(node.state, NODE_TONES[node.state]),
      },
      { title: "Address", value: (node) => node.address ?? "–" },
      { title: "Rack", value: (node) => node.rack ?? "–" },
      { title: "Leads", value: (node) => node.leaders, number: true },
      { title: "Replicas", value: (node) => node.replicas, number: true },
    ],
    { empty: "No nodes." },
  );
  const { name, trend, rate } = topicColumns;
  const busiest = table([name, trend, rate], {
    empty: "No topics yet.",
    sortBy: 2,
    descending: true,
  });
  const behind = table([groupColumns.name, groupColumns.trend, groupColumns.lag], {
    empty: "No groups yet.",
    sortBy: 2,
    descending: true,
  });
  /** @type {<Item>(items: Item[], value: (item: Item) => number) => Item[]} */
  const top = (items, value) => items.toSorted((a, b) => value(b) - value(a)).slice(0, LISTED);

  function update() {
    const topics = cluster.topics.filter((topic) => !topic.internal);
    const up = cluster.nodes.filter((node) => node.state === "Up").length;
    /** @param {"offline" | "under_replicated"} key */
    const all = (key) => sum(cluster.topics, (topic) => topic[key]);
    const members = sum(cluster.groups, (group) => group.members);
    identity.textContent = `Cluster ${cluster.cluster_id}`;
    summary.replaceChildren(
      ...figures(
        [
          "Nodes",
          `${up} of ${cluster.nodes.length}`,
          health({ offline: all("offline"), under_replicated: all("under_replicated") }),
        ],
        [
          "Topics",
          count(topics.length),
          counted(
            sum(topics, (topic) => topic.partitions),
            "partition",
          ),
        ],
        [
          "Records a second",
          compact(cluster.rate),
          `${compact(sum(topics, (topic) => topic.records))} kept`,
        ],
        [
          "Lag",
          compact(cluster.lag),
          `${counted(cluster.groups.length, "group")}, ${counted(members, "member")}`,
        ],
      ),
    );
    plots.replaceChildren(
      card("Records written a second", chart(history.rate, "rate")),
      card("Lag of all groups", chart(history.lag, "lag")),
    );
    nodes.show(cluster.nodes);
    busiest.show(top(topics, (topic) => topic.rate ?? 0));
    behind.show(top(cluster.groups, (group) => group.lag ?? Number.MAX_VALUE));
  }

  const lists = div(
    "columns",
    card("Busiest topics", busiest.element),
    card("Groups furthest behind", behind.element),
  );
  return {
    parts: [heading("Overview", identity), summary, plots, lists, card("Nodes", nodes.element)],
    update,
  };
}
