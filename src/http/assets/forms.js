// The dialogs that change something: create a topic, send a record, reset a group.

import { button, call, counted, div, h, muted } from "./dom.js";
import { table } from "./table.js";

/** @import { Move } from "./types.js" */
/** @import { Table } from "./table.js" */

export const POSITION_HINT = "start, end, an offset, -100, 15m or 2027-01-04T09:30:00Z";

export function createTopic() {
  const fields = [
    field("Name", "name", { required: true }),
    div(
      "pair",
      field("Partitions", "partitions", { type: "number", min: "1", placeholder: "Default" }),
      field("Replicas", "replicas", { type: "number", min: "1", placeholder: "Default" }),
    ),
    field("Settings, one a line", "settings", { rows: 3, placeholder: "cleanup.policy=compact" }),
  ];
  dialog("Create a topic", "Create", fields, async ({ name, partitions, replicas, settings }) => {
    await call("create", {
      name,
      partitions: optionalNumber(partitions),
      replicas: optionalNumber(replicas),
      settings: Object.fromEntries(pairs(settings)),
    });
    location.hash = `#/topics/${encodeURIComponent(name)}`;
  });
}

/**
 * @param {string} topic
 * @param {() => unknown} onSent
 */
export function sendRecord(topic, onSent) {
  const fields = [
    div(
      "pair",
      field("Key", "key", { placeholder: "None" }),
      field("Partition", "partition", { type: "number", min: "0", placeholder: "By key" }),
    ),
    field("Value", "value", { rows: 7 }),
    field("Headers, one a line", "headers", { rows: 2, placeholder: "name=value" }),
    h(
      "label",
      { className: "check" },
      h("input", { type: "checkbox", name: "tombstone" }),
      "Send a null value (a tombstone)",
    ),
  ];
  dialog(`Send to ${topic}`, "Send", fields, async (form) => {
    const record = {
      partition: optionalNumber(form.partition),
      key: form.key || null,
      value: form.tombstone ? null : form.value,
      headers: pairs(form.headers).map(([key, value]) => ({ key, value })),
    };
    await call("send", { topic, record });
    onSent();
  });
}

/**
 * Shows what would change, and changes it when the same form is submitted again.
 * @param {string} group
 * @param {() => unknown} onReset
 */
export function resetGroup(group, onReset) {
  /** @type {Table<Move>} */
  const moves = table(
    [
      { title: "Topic", value: (move) => move.topic },
      { title: "Partition", value: (move) => move.partition, number: true },
      { title: "From", value: (move) => move.from, number: true },
      { title: "To", value: (move) => move.to, number: true },
    ],
    { empty: "", pageSize: 6 },
  );
  const preview = h("div", { hidden: true }, moves.element);
  const fields = [
    field("Move to", "to", { required: true, value: "start" }, POSITION_HINT),
    field("Topics, with commas", "topics", { placeholder: "All that the group has offsets for" }),
    preview,
  ];
  const form = dialog(`Reset ${group}`, "Preview", fields, async ({ to, topics }, submit) => {
    const names = topics.split(",").map((name) => name.trim());
    const request = {
      group,
      to: to.trim(),
      topics: names.filter(Boolean),
      dry_run: preview.hidden,
    };
    const moved = await call("reset", request);
    if (!request.dry_run) return onReset();
    moves.show(moved);
    preview.hidden = false;
    submit.textContent = `Reset ${counted(moved.length, "partition")}`;
    return KEEP_OPEN;
  });
  form.oninput = () => {
    preview.hidden = true;
    /** @type {Element} */ (form.querySelector("[type=submit]")).textContent = "Preview";
  };
}

const KEEP_OPEN = Symbol("keep open");

/**
 * @param {string} title
 * @param {string} verb
 * @param {HTMLElement[]} fields
 * @param {(values: Record<string, string>, submit: HTMLButtonElement) => Promise<unknown>} act
 */
function dialog(title, verb, fields, act) {
  const problem = h("p", { className: "notice", role: "alert", hidden: true });
  const submit = h("button", { type: "submit", className: "primary" }, verb);
  const cancel = button("Cancel", () => box.close());
  const form = h("form", {}, h("h2", {}, title), fields, problem, div("actions", cancel, submit));
  const box = h("dialog", { onclose: () => box.remove() }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = problem.hidden = true;
    try {
      const values = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
      if ((await act(values, submit)) !== KEEP_OPEN) box.close();
    } catch (error) {
      Object.assign(problem, { textContent: /** @type {Error} */ (error).message, hidden: false });
    }
    submit.disabled = false;
  };
  document.body.append(box);
  box.showModal();
  return form;
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Partial<HTMLInputElement & HTMLTextAreaElement>} props
 * @param {string | null} hint
 */
function field(label, name, props, hint = null) {
  const input = h(props.rows ? "textarea" : "input", {
    name,
    spellcheck: false,
    autocomplete: "off",
    ...props,
  });
  return h("label", {}, label, input, hint && muted(hint));
}

/** @param {string} text */
function optionalNumber(text) {
  return text === "" ? null : Number(text);
}

/** @param {string} text */
function pairs(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`Write "${line}" as name=value.`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
}
