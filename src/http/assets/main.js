// Chooses the page by the address, and keeps it up to date.

import { cluster, refresh } from "./cluster.js";
import { groupPage, groupsPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { topicPage, topicsPage } from "./topics.js";

/** @import { Page } from "./types.js" */

const POLL_MS = 2000;
/** On a large cluster, look less often rather than keep the node busy. */
const REST_PER_WORK = 4;
const OUT_OF_TOUCH =
  "No controller answers this node, so nodes and leaders are shown as they were last known.";

/** @type {Partial<Record<string, [list: () => Page, one?: (name: string) => Page]>>} */
const SECTIONS = { topics: [topicsPage, topicPage], groups: [groupsPage, groupPage] };

/** @param {string} selector Of an element that every page has. */
const find = (selector) => /** @type {Element} */ (document.querySelector(selector));

const problem = find("#problem");
/** @type {Page} */
let page;

function navigate() {
  const [, section = "", encoded] = location.hash.split("/");
  const [list, one] = SECTIONS[section] ?? [overviewPage];
  const name = one && encoded !== undefined ? decodeURIComponent(encoded) : null;
  page?.leave?.();
  page = one && name !== null ? one(name) : list();
  find("main").replaceChildren(...page.parts);
  document.title = `${find("h1").textContent} · Klamm`;
  for (const link of find("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  if (cluster.time) attempt(page.update);
}

/** @param {() => void | Promise<void>} work */
async function attempt(work) {
  let message;
  try {
    await work();
    message = cluster.problem && `Some offsets or groups are missing: ${cluster.problem}`;
    if (cluster.in_touch === false) message = OUT_OF_TOUCH;
  } catch (error) {
    const cause = /** @type {Error} */ (error).message;
    message = error instanceof TypeError ? `The node does not answer (${cause}).` : cause;
  }
  Object.assign(problem, { textContent: message ?? "", hidden: !message });
}

async function poll() {
  const started = performance.now();
  if (!document.hidden || !cluster.time) {
    await attempt(async () => {
      await refresh();
      const user = cluster.user === "ANONYMOUS" ? "" : `${cluster.user} · `;
      find("#whereabouts").textContent = `${user}node ${cluster.node_id} · v${cluster.version}`;
      await page.update();
    });
  }
  const took = Math.min(performance.now() - started, 2 * POLL_MS);
  setTimeout(poll, Math.max(POLL_MS - took, REST_PER_WORK * took));
}

addEventListener("hashchange", navigate);
navigate();
poll();
