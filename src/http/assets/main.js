// Chooses the page by the address, and keeps it up to date.
// A page is `{ parts, update(), leave() }`: its elements, and what to do after each look.

import { cluster, refresh } from "./cluster.js";
import { groupPage, groupsPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { topicPage, topicsPage } from "./topics.js";

const POLL_MS = 2000;
/** On a large cluster, look less often rather than keep the node busy. */
const REST_PER_WORK = 4;

const problem = document.getElementById("problem");
let page;

function navigate() {
  const [, section = "", encoded] = location.hash.split("/");
  const [list, one] = { topics: [topicsPage, topicPage], groups: [groupsPage, groupPage] }[
    section
  ] ?? [overviewPage];
  const name = one && encoded !== undefined ? decodeURIComponent(encoded) : null;
  page?.leave?.();
  page = name === null ? list() : one(name);
  document.querySelector("main").replaceChildren(...page.parts);
  document.title = `${document.querySelector("h1").textContent} · Klamm`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  if (cluster.time) attempt(page.update);
}

async function attempt(work) {
  let message;
  try {
    await work();
    message = cluster.problem && `Some offsets or groups are missing: ${cluster.problem}`;
  } catch (error) {
    message =
      error instanceof TypeError ? `The node does not answer (${error.message}).` : error.message;
  }
  Object.assign(problem, { textContent: message ?? "", hidden: !message });
}

async function poll() {
  const started = performance.now();
  if (!document.hidden || !cluster.time) {
    await attempt(async () => {
      await refresh();
      const user = cluster.user === "ANONYMOUS" ? "" : `${cluster.user} · `;
      document.getElementById("whereabouts").textContent =
        `${user}node ${cluster.node_id} · v${cluster.version}`;
      await page.update();
    });
  }
  const took = Math.min(performance.now() - started, 2 * POLL_MS);
  setTimeout(poll, Math.max(POLL_MS - took, REST_PER_WORK * took));
}

addEventListener("hashchange", navigate);
navigate();
poll();
