// The list of groups, and the page of one.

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
import { resetGroup } from "./forms.js";
import { table } from "./table.js";

/** @import { Group, Member, Page, PartitionLag } from "./types.js" */
/** @import { Column, Table } from "./table.js" */

/** @type {Partial<Record<string, string>>} */
const STATE_TONES = { Stable: "good", Empty: "" };

/** @param {{ state: string }} group */
const stateBadge = ({ state }) => badge(state, STATE_TONES[state] ?? "warn");

/** @satisfies {Record<string, Column<Group>>} */
export const groupColumns = {
  name: {
    title: "Group",
    value: (group) => group.name,
    show: (group) => link("groups", group.name),
  },
  state: {
    title: "State",
    value: (group) => group.state,
    show: stateBadge,
  },
  protocol: { title: "Protocol", value: (group) => group.protocol },
  members: { title: "Members", value: (group) => group.members, number: true },
  topics: { title: "Topics", value: (group) => group.topics.length, number: true },
  trend: { title: "", show: (group) => sparkline(history.groups.get(group.name), "lag") },
  lag: { title: "Lag", value: (group) => group.lag, number: true },
};

/** @returns {Page} */
export function groupsPage() {
  /** @type {Table<Group>} */
  const groups = table(Object.values(groupColumns), { empty: "No groups." });
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter",
    oninput: update,
  });

  function update() {
    groups.show(
      cluster.groups.filter((group) =>
        group.name.toLowerCase().includes(filter.value.toLowerCase()),
      ),
    );
  }

  return { parts: [heading("Groups", filter), div("card", groups.element)], update };
}

/**
 * @param {string} name
 * @returns {Page}
 */
export function groupPage(name) {
  const [summary, plot] = [div("figures"), div("")];
  /** @type {Table<Member>} */
  const members = table(
    [
      { title: "Client", value: (member) => member.client_id },
      { title: "Host", value: (member) => member.host.replace(/^\//, "") },
      {
        title: "Member id",
        value: (member) => member.member_id,
        show: (member) => h("code", {}, member.member_id),
      },
      { title: "Partitions", value: (member) => member.partitions.length, number: true },
    ],
    { empty: "No members.", pageSize: 10 },
  );
  /** @type {Table<PartitionLag>} */
  const partitions = table(
    [
      { title: "Topic", value: (p) => p.topic, show: (p) => link("topics", p.topic) },
      { title: "Partition", value: (p) => p.partition },
      { title: "Read by", value: (p) => p.client ?? "", show: (p) => p.client ?? muted("Nobody") },
      { title: "Committed", value: (p) => p.committed, number: true },
      { title: "End", value: (p) => p.end, number: true },
      { title: "Lag", value: (p) => p.lag, number: true },
    ],
    { empty: "No offsets.", pageSize: 25 },
  );

  async function update() {
    plot.replaceChildren(card("Lag", chart(history.groups.get(name) ?? [], "lag")));
    const group = await call(`group?name=${encodeURIComponent(name)}`);
    const protocol = cluster.groups.find((known) => known.name === name)?.protocol;
    const topics = new Set(group.partitions.map((partition) => partition.topic));
    const worst = group.partitions.reduce(
      (most, partition) => Math.max(most, partition.lag ?? 0),
      0,
    );
    summary.replaceChildren(
      ...figures(
        ["Members", count(group.members.length), stateBadge(group)],
        ["Protocol", protocol ?? "–"],
        ["Partitions", count(group.partitions.length), `in ${counted(topics.size, "topic")}`],
        ["Lag", compact(group.lag), `at most ${compact(worst)} in a partition`],
      ),
    );
    members.show(group.members);
    partitions.show(group.partitions);
  }

  const reset = button("Reset offsets", () => resetGroup(name, update), "primary");
  const tables = [card("Members", members.element), card("Offsets", partitions.element)];
  return { parts: [heading(name, reset), div("columns glance", summary, plot), ...tables], update };
}
