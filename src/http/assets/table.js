// A table that sorts and pages, so that only a screenful of rows is ever in the document.

import { button, count, div, h, muted } from "./dom.js";

/** @import { Amount } from "./types.js" */
/** @import { Children } from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | Amount} [value] Sorts the rows. Shown unless there is a `show`.
 * @property {(row: Row) => Children} [show]
 * @property {boolean} [number]
 */

/**
 * @template Row
 * @typedef {{ element: HTMLElement, show(rows: Row[]): void }} Table
 */

const collator = new Intl.Collator("en", { numeric: true });

/**
 * Returns the element, and `show(rows)` to fill it.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {{ empty: string, sortBy?: number, descending?: boolean, pageSize?: number }} options
 * @returns {Table<Row>}
 */
export function table(columns, { empty, sortBy = 0, descending = false, pageSize = 50 }) {
  /** @type {Row[]} */
  let rows = [];
  let page = 0;
  const heads = columns.map((column, index) => {
    const sort = () => {
      descending = index === sortBy ? !descending : Boolean(column.number);
      sortBy = index;
      page = 0;
      draw();
    };
    return h(
      "th",
      { className: column.number ? "number" : "" },
      column.value ? button(column.title, sort) : column.title,
    );
  });
  const body = h("tbody");
  const range = muted("");
  /** @param {number} pages */
  const turn = (pages) => () => {
    page += pages;
    draw();
  };
  const [previous, next] = [button("Previous", turn(-1)), button("Next", turn(1))];
  const pager = div("pager", range, previous, next);

  function draw() {
    const { value } = columns[sortBy];
    /** @type {(a: string | Amount, b: string | Amount) => number} */
    const order = (a, b) =>
      typeof a === "string" ? collator.compare(a, String(b)) : (a ?? -1) - Number(b ?? -1);
    const sorted = rows.toSorted((a, b) => order(value?.(a), value?.(b)) * (descending ? -1 : 1));
    const pages = Math.max(Math.ceil(rows.length / pageSize), 1);
    page = Math.min(page, pages - 1);
    const shown = sorted.slice(page * pageSize, (page + 1) * pageSize);
    const nothing = h("tr", {}, h("td", { colSpan: columns.length, className: "empty" }, empty));
    patch(body, shown.length ? shown.map(line) : [nothing]);

    heads.forEach((head, index) => {
      head.ariaSort = index !== sortBy ? null : descending ? "descending" : "ascending";
    });
    pager.hidden = pages === 1;
    previous.disabled = page === 0;
    next.disabled = page === pages - 1;
    const first = page * pageSize;
    range.textContent = `${count(first + 1)}–${count(first + shown.length)} of ${count(rows.length)}`;
  }

  /** @param {Row} row */
  function line(row) {
    /** @param {Column<Row>} column */
    const cell = ({ value, show, number }) => {
      const content = show ? show(row) : plain(value?.(row), number);
      return h("td", { className: number ? "number" : "" }, content);
    };
    return h("tr", {}, columns.map(cell));
  }

  return {
    element: div(
      "",
      div("scroll", h("table", {}, h("thead", {}, h("tr", {}, heads)), body)),
      pager,
    ),
    show(newRows) {
      rows = newRows;
      draw();
    },
  };
}

/**
 * @param {string | Amount} value
 * @param {boolean} [number]
 */
function plain(value, number) {
  if (typeof value === "string") return value;
  return number ? count(value) : (value?.toString() ?? null);
}

/**
 * Replaces only the cells that differ, so that a refresh spoils no click and no selection.
 * @param {HTMLTableSectionElement} body
 * @param {HTMLTableRowElement[]} lines
 */
function patch(body, lines) {
  /** @type {(line: HTMLTableRowElement, index: number) => boolean} */
  const sameShape = (line, index) => line.cells.length === body.rows[index].cells.length;
  if (body.rows.length !== lines.length || !lines.every(sameShape))
    return body.replaceChildren(...lines);
  lines.forEach((line, row) => {
    [...line.cells].forEach((cell, column) => {
      const old = body.rows[row].cells[column];
      if (!old.isEqualNode(cell)) old.replaceWith(cell);
    });
  });
}
