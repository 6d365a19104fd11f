// The list of topics, and the page of one.

import { chart, sparkline } from "./chart.js";
import { cluster, history } from "./cluster.js";
import {
  badge,
  button,
  call,
  card,
  compact,
  count,
  counted,
  div,
  figures,
  h,
  heading,
  link,
  muted,
} from "./dom.js";
import { createTopic, sendRecord } from "./forms.js";
import { groupColumns } from "./groups.js";
import { recordBrowser } from "./records.js";
import { table } from "./table.js";

/** @import { Page, Partition, Topic } from "./types.js" */
/** @import { Column, Table } from "./table.js" */

/** @satisfies {Record<string, Column<Topic>>} */
export const topicColumns = {
  name: {
    title: "Topic",
    value: (topic) => topic.name,
    show: (topic) => link("topics", topic.name),
  },
  health: {
    title: "Health",
    value: (topic) => topic.offline + topic.under_replicated,
    show: health,
  },
  partitions: { title: "Partitions", value: (topic) => topic.partitions, number: true },
  replicas: { title: "Replicas", value: (topic) => topic.replicas, number: true },
  records: { title: "Records", value: (topic) => topic.records, number: true },
  trend: { title: "", show: (topic) => sparkline(history.topics.get(topic.name), "rate") },
  rate: { title: "Records/s", value: (topic) => topic.rate, number: true },
};

/** @param {Pick<Topic, "offline" | "under_replicated">} counts */
export function health({ offline, under_replicated }) {
  if (offline) return badge(`${count(offline)} offline`, "bad");
  return under_replicated
    ? badge(`${count(under_replicated)} under-replicated`, "warn")
    : badge("In sync", "good");
}

/** @returns {Page} */
export function topicsPage() {
  /** @type {Table<Topic>} */
  const topics = table(Object.values(topicColumns), { empty: "No topics." });
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter",
    oninput: update,
  });
  const internal = h("input", { type: "checkbox", onchange: update });

  function update() {
    const wanted = filter.value.toLowerCase();
    /** @param {Topic} topic */
    const listed = (topic) =>
      (internal.checked || !topic.internal) && topic.name.toLowerCase().includes(wanted);
    topics.show(cluster.topics.filter(listed));
  }

  const actions = [
    h("label", { className: "check" }, internal, "Internal"),
    filter,
    button("Create topic", createTopic, "primary"),
  ];
  return { parts: [heading("Topics", actions), div("card", topics.element)], update };
}

/**
 * @param {string} name
 * @returns {Page}
 */
export function topicPage(name) {
  const [summary, plot, settings] = [div("figures"), div(""), h("dl")];
  const browser = recordBrowser(name);
  /** @type {Table<Partition>} */
  const partitions = table(
    [
      { title: "Partition", value: (p) => p.partition },
      {
        title: "Leader",
        value: (p) => p.leader,
        show: (p) => (p.leader == null ? badge("None", "bad") : `Node ${p.leader}`),
      },
      { title: "Replicas", value: (p) => p.replicas.length - p.isr.length, show: replicas },
      {
        title: "In sync",
        value: (p) => p.isr.length,
        show: (p) => `${p.isr.length} of ${p.replicas.length}`,
      },
      { title: "First offset", value: (p) => p.start, number: true },
      { title: "Next offset", value: (p) => p.end, number: true },
    ],
    { empty: "Loading…", pageSize: 25 },
  );
  const readers = table([groupColumns.name, groupColumns.state, groupColumns.members], {
    empty: "No group reads this topic.",
  });
  const views = tabs({
    Records: browser.element,
    Partitions: partitions.element,
    Groups: readers.element,
    Settings: settings,
  });

  async function update() {
    const topic = cluster.topics.find((known) => known.name === name);
    const groups = cluster.groups.filter((group) => group.topics.includes(name));
    if (topic) {
      summary.replaceChildren(
        ...figures(
          ["Partitions", count(topic.partitions), health(topic)],
          ["Replicas", count(topic.replicas), "of each partition"],
          ["Records", compact(topic.records), "by their offsets"],
          ["Records a second", compact(topic.rate), `read by ${counted(groups.length, "group")}`],
        ),
      );
    }
    plot.replaceChildren(
      card("Records written a second", chart(history.topics.get(name) ?? [], "rate")),
    );
    readers.show(groups);
    const detail = await call(`topic?name=${encodeURIComponent(name)}`);
    partitions.show(detail.partitions);
    browser.open(detail.partitions.length);
    const entries = Object.entries(detail.settings ?? {});
    const none = muted(
      detail.settings ? "Every setting has the cluster's value." : "You may not see the settings.",
    );
    settings.replaceChildren(
      ...(entries.length
        ? entries.flatMap(([key, value]) => [h("dt", {}, key), h("dd", {}, value)])
        : [none]),
    );
  }

  const send = button("Send a record", () => sendRecord(name, browser.reload), "primary");
  return {
    parts: [heading(name, send), div("columns glance", summary, plot), views],
    update,
    leave: browser.stop,
  };
}

/** @param {Partition} partition */
function replicas(partition) {
  /** @param {number} id */
  const chip = (id) => {
    const inSync = partition.isr.includes(id);
    return Object.assign(badge(String(id), inSync ? "plain" : "plain bad"), {
      title: inSync ? "In sync" : "Behind",
    });
  };
  return partition.replicas.map(chip);
}

/** @param {Record<string, HTMLElement>} panels */
function tabs(panels) {
  const body = div("");
  /** @param {string} chosen */
  const choose = (chosen) => {
    for (const tab of buttons) tab.ariaSelected = String(tab.textContent === chosen);
    body.replaceChildren(panels[chosen]);
  };
  const buttons = Object.keys(panels).map((label) =>
    Object.assign(
      button(label, () => choose(label)),
      { role: "tab" },
    ),
  );
  choose(buttons[0].textContent);
  return div("card", h("div", { className: "tabs", role: "tablist" }, buttons), body);
}
