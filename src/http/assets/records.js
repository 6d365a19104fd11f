// The record browser: seek, search and follow.

import { Refusal, badge, button, call, count, counted, div, h, muted } from "./dom.js";
import { POSITION_HINT } from "./forms.js";

/** @import { Binary, Content, Data, ListedRecord, Place, Query } from "./types.js" */

/**
 * @typedef {object} Run
 * @property {Query} query
 * @property {boolean} newestFirst
 * @property {(ListedRecord & { line?: HTMLElement })[]} records
 * @property {number} found
 * @property {number} scanned
 * @property {number[]} offline
 * @property {boolean} [halted]
 * @property {boolean} [done]
 */

/** About how many records "Newest" shows, over all partitions. */
const NEWEST = 60;
/** A search reads on by itself until it has found this many. */
const ENOUGH_MATCHES = 50;
const MOST_SHOWN = 1000;
const FOLLOW_PAUSE_MS = 250;
const PREVIEW_LENGTH = 300;
const MOST_DUMPED_BYTES = 4096;

/** @param {string} topic */
export function recordBrowser(topic) {
  let partitionCount = 0;
  /**
   * The reading in progress. Replacing it ends the loop that serves it.
   * @type {Run | null}
   */
  let run = null;

  /** @type {(value: string, label: string) => HTMLOptionElement} */
  const option = (value, label) => h("option", { value }, label);
  const modes = [
    option("newest", "Newest"),
    option("start", "Oldest"),
    option("at", "From offset or time"),
  ];
  const mode = h("select", { ariaLabel: "Where to begin", onchange: choose }, modes);
  const at = h("input", {
    name: "at",
    hidden: true,
    ariaLabel: "Offset or time",
    placeholder: POSITION_HINT,
    title: POSITION_HINT,
  });
  const partition = h("input", {
    name: "partition",
    type: "number",
    min: "0",
    placeholder: "All partitions",
    ariaLabel: "Partition",
  });
  const search = h("input", {
    name: "search",
    type: "search",
    placeholder: "Search keys, values and headers",
    ariaLabel: "Search",
  });
  const follow = button("Live", () => (run?.query.follow ? stop() : begin(true)), "live");
  const controls = h(
    "form",
    { className: "controls" },
    mode,
    at,
    partition,
    search,
    h("button", {}, "Show"),
    follow,
  );
  controls.onsubmit = (event) => {
    event.preventDefault();
    begin(false);
  };
  const list = div("records");
  const status = muted("");
  const more = button("Read on", () => run && read(run));
  const halt = button("Stop", stop);
  const columns = div(
    "record-line titles",
    ...["Time", "Partition", "Offset", "Key", "Value"].map((title) => h("span", {}, title)),
  );

  function choose() {
    at.hidden = mode.value !== "at";
    if (at.hidden) begin(false);
    else at.focus();
  }

  /** @param {boolean} following */
  function begin(following) {
    const only = partition.value === "" ? null : Number(partition.value);
    // A search for the newest matches has to read everything.
    const newest = search.value
      ? "start"
      : `-${Math.ceil(NEWEST / (only == null ? partitionCount : 1))}`;
    /** @type {Record<string, string>} */
    const positions = { newest, start: "start", at: at.value.trim() || "start" };
    const from = following ? "end" : positions[mode.value];
    const query = { topic, partition: only, from, search: search.value, follow: following };
    run = {
      query,
      newestFirst: following || mode.value === "newest",
      records: [],
      found: 0,
      scanned: 0,
      offline: [],
    };
    list.replaceChildren();
    read(run);
  }

  /** @param {Run} own */
  async function read(own) {
    const goal = own.newestFirst ? Infinity : own.found + (own.query.search ? ENOUGH_MATCHES : 1);
    own.halted = own.done = false;
    report(own, true);
    try {
      while (!own.done && own.found < goal) {
        const page = await call("browse", own.query);
        if (own !== run || own.halted) return;
        own.query.cursor = page.cursor;
        Object.assign(own, {
          done: page.done,
          offline: page.offline,
          found: own.found + page.records.length,
          scanned: own.scanned + page.scanned,
        });
        add(own, page.records);
        report(own, true);
        if (own.query.follow) await pause(FOLLOW_PAUSE_MS);
      }
      report(own, false);
    } catch (error) {
      if (own !== run) return;
      // A live tail outlasts an election or a quota.
      const retryMs = own.query.follow && error instanceof Refusal && error.retryMs;
      if (!retryMs) stop();
      status.textContent = /** @type {Error} */ (error).message;
      if (retryMs) await pause(retryMs);
      if (own === run) read(own);
    }
  }

  /**
   * @param {Run} own
   * @param {ListedRecord[]} records
   */
  function add(own, records) {
    if (!records.length) return;
    /** @type {(a: Place, b: Place) => number} */
    const order = (a, b) =>
      a.timestamp - b.timestamp || a.partition - b.partition || a.offset - b.offset;
    const all = [...own.records, ...records];
    // Reading on must show each new record, even one that is older than those before it.
    own.records = own.newestFirst
      ? all.sort(order).slice(-MOST_SHOWN)
      : all.slice(-MOST_SHOWN).sort(order);
    const lines = own.records.map((record) => (record.line ??= line(record)));
    list.replaceChildren(...(own.newestFirst ? lines.reverse() : lines));
  }

  /**
   * @param {Run} own
   * @param {boolean} busy
   */
  function report(own, busy) {
    const { follow: following, search: text } = own.query;
    const found = text
      ? `${count(own.found)} of ${counted(own.scanned, "record")} match`
      : counted(own.found, "record");
    const cut = own.found > MOST_SHOWN ? `, the latest ${count(MOST_SHOWN)} shown` : "";
    const doing = busy ? (following ? "Following: " : "Reading: ") : "";
    const offline = own.offline.length ? `. Offline partitions: ${own.offline.join(", ")}` : "";
    status.textContent = doing + found + cut + offline;
    follow.ariaPressed = String(following);
    halt.hidden = !busy;
    more.hidden = busy || Boolean(own.done && !offline);
  }

  function stop() {
    if (!run) return;
    run.halted = true;
    // A page that is still on its way belongs to the old object, and is dropped.
    run = { ...run, query: { ...run.query, follow: false } };
    report(run, false);
  }

  return {
    element: div("", controls, div("scroll", columns, list), div("pager", status, more, halt)),
    stop,
    reload: () => run?.query.follow || begin(false),
    /** @param {number} partitions */
    open(partitions) {
      partitionCount = partitions;
      if (!run) begin(false);
    },
  };
}

/** @param {ListedRecord} record */
function line(record) {
  const time = new Date(record.timestamp);
  const known = record.timestamp >= 0 && !Number.isNaN(time.getTime());
  const cells = [
    h(
      "span",
      { title: known ? "UTC" : "" },
      known ? time.toISOString().replace("T", " ").slice(0, -1) : "–",
    ),
    h("span", {}, String(record.partition)),
    h("span", {}, String(record.offset)),
  ];
  if (record.too_large) {
    const note = h("span", {}, muted("Too large to show. Read it with klamm consume."));
    return div("record-line", ...cells, h("span"), note);
  }
  cells.push(preview(record.key), preview(record.value));
  const details = h("details", {}, h("summary", { className: "record-line" }, cells));
  details.addEventListener("toggle", () => details.append(whole(record)), { once: true });
  return details;
}

/** @param {Data} data */
function preview(data) {
  if (data === null) return h("span", {}, muted("null"));
  if (typeof data === "string") return h("span", {}, data.slice(0, PREVIEW_LENGTH));
  const bytes = decode(data);
  return h("span", {}, badge(counted(bytes.length, "byte"), "plain"), hex(bytes.slice(0, 48)));
}

/** @param {Content} content */
function whole({ key, value, headers }) {
  /** @type {(title: string, data: Data) => HTMLElement[]} */
  const entry = (title, data) => [h("dt", {}, title), h("dd", {}, h("pre", {}, pretty(data)))];
  const named = headers.flatMap((header) => entry(`Header ${header.key}`, header.value));
  return h("dl", {}, entry("Key", key), entry("Value", value), named);
}

/** @param {Data} data */
function pretty(data) {
  if (data === null) return muted("null");
  if (typeof data !== "string") return dump(decode(data));
  try {
    JSON.parse(data);
  } catch {
    return data;
  }
  return data.length > 200_000 ? data : indent(data);
}

/**
 * Lays JSON out from its own tokens. Parsing it would round 64-bit numbers and reorder keys.
 * @param {string} json
 */
function indent(json) {
  const tokens = json.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (["{", "[", ","].includes(token)) return token + newline();
    if (["}", "]"].includes(token)) return newline() + token;
    if (token === ":") return ": ";
    const kind = tokens[index + 1] === ":" ? "name" : token.startsWith('"') ? "string" : "literal";
    return h("span", { className: kind }, token);
  });
}

/** @param {Uint8Array} bytes */
function dump(bytes) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, MOST_DUMPED_BYTES); at += 16) {
    const row = bytes.slice(at, at + 16);
    const text = Array.from(row, (byte) =>
      byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".",
    );
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(row).padEnd(47)}  ${text.join("")}`);
  }
  if (bytes.length > MOST_DUMPED_BYTES)
    lines.push(`… and ${counted(bytes.length - MOST_DUMPED_BYTES, "more byte")}`);
  return lines.join("\n");
}

/** @param {number} ms */
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
/** @param {Binary} data */
const decode = ({ base64 }) =>
  Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
