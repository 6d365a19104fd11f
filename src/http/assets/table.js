// A table that sorts and pages, so that only a screenful of rows is ever in the document.

import { button, count, div, h, muted } from "./dom.js";

const collator = new Intl.Collator("en", { numeric: true });

/**
 * Each column is `{ title, value(row), show(row), number }`. Rows are sorted by `value`, which is
 * also shown unless there is a `show`. Returns the element, and `show(rows)` to fill it.
 */
export function table(columns, { empty, sortBy = 0, descending = false, pageSize = 50 }) {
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
  const turn = (pages) => () => {
    page += pages;
    draw();
  };
  const [previous, next] = [button("Previous", turn(-1)), button("Next", turn(1))];
  const pager = div("pager", range, previous, next);

  function draw() {
    const { value } = columns[sortBy];
    const order = (a, b) =>
      typeof a === "string" ? collator.compare(a, b) : (a ?? -1) - (b ?? -1);
    const sorted = rows.toSorted((a, b) => order(value(a), value(b)) * (descending ? -1 : 1));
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

  function line(row) {
    const cell = ({ value, show, number }) => {
      const content = show ? show(row) : number ? count(value(row)) : value(row);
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

/** Replaces only the cells that differ, so that a refresh spoils no click and no selection. */
function patch(body, lines) {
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
