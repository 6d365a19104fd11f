// Building elements, and calling the node. Strings only ever become text nodes, never markup.

/** @import { Amount, Replies } from "./types.js" */

/** @typedef {Node | string | null | false} Child */
/** @typedef {Child | Child[]} Children */

/**
 * An element. `props` are set as properties, and empty children are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} props
 * @param {...Children} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, props = {}, ...children) {
  const element = Object.assign(document.createElement(tag), props);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

/** @type {(className: string, ...children: Children[]) => HTMLDivElement} */
export const div = (className, ...children) => h("div", { className }, ...children);
/** @param {string} text */
export const muted = (text) => h("span", { className: "muted" }, text);
/** @param {string} text */
export const badge = (text, tone = "") => h("span", { className: `badge ${tone}` }, text);

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function button(label, onclick, className = "") {
  return h("button", { type: "button", onclick, className }, label);
}

/**
 * A link to the page of a topic or a group.
 * @param {"topics" | "groups"} kind
 * @param {string} name
 */
export function link(kind, name) {
  return h("a", { href: `#/${kind}/${encodeURIComponent(name)}` }, name || "(empty name)");
}

/**
 * @param {string} title
 * @param {...Children} children
 */
export function card(title, ...children) {
  return h("section", { className: "card" }, h("h2", {}, title), ...children);
}

/**
 * @param {string} title
 * @param {...Children} actions
 */
export function heading(title, ...actions) {
  return div("heading", h("h1", {}, title), div("actions", ...actions));
}

/**
 * A row of figures, each `[label, value, detail]`.
 * @param {...[label: string, value: string, detail?: Child]} items
 */
export function figures(...items) {
  return items.map(([label, value, detail = ""]) =>
    div("card figure", muted(label), h("strong", {}, value), h("small", {}, detail)),
  );
}

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @param {Amount} number */
export const count = (number) => (number == null ? "–" : whole.format(Math.round(number)));
/** @param {Amount} number */
export const compact = (number) => (number == null ? "–" : brief.format(number));
/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @type {<Item>(items: Item[], value: (item: Item) => Amount) => number} */
export const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);

/** The node's own words for why it did not do something. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {Response} response
   */
  constructor(message, { status, headers }) {
    super(message);
    /** How long to wait before asking again, if that may help. */
    this.retryMs = [429, 503].includes(status) && 1000 * Number(headers.get("Retry-After") ?? 1);
  }
}

/**
 * GET, or POST if there is a `body`. Throws a `Refusal`.
 * @template {keyof Replies} Path
 * @param {Path} path
 * @param {object} [body]
 * @returns {Promise<Replies[Path]>}
 */
export async function call(path, body) {
  // Relative to the page's address without its user name and password, which fetch refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, body && { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Refusal((await response.text()).trim(), response);
  return response.json();
}
