// Polls page/state, and draws what it describes.

import { acknowledgedLink, card, cardId, plotSeconds } from "./cards.js";
import { assignColours } from "./colours.js";
import { badge, el, folded, pid, time, update } from "./dom.js";
import { fetchJson, historyLink, notice, runbookLink, warn, withCode } from "./parts.js";

const TIMEOUT_MS = 5000;
const SHOWN_ROWS = 10;

function finding(found, node) {
  const { gpu, reason, acknowledgement } = found;
  const state = acknowledgement ? "acknowledged" : found.state;
  return el("li", { class: `finding ${state}`, "data-key": `${gpu || found.subject} ${reason}` },
    el("div", "title",
      badge(state), el("b", "", reason), el("span", "", found.subject), time(found.since),
      found.is_silenced && !acknowledgement && acknowledgedLink()),
    el("p", "evidence", found.evidence),
    found.outcome && el("p", "outcome", found.outcome),
    acknowledgement
      ? el("p", "acknowledgement", `It is ${found.state}, and was ${acknowledgement}`)
      : el("p", "action", el("b", "", `Action: ${found.action}. `), withCode(found.advice)),
    el("p", "links",
      found.is_in_runbook && runbookLink(reason),
      gpu && node.has_history && historyLink(gpu),
    ),
  );
}

const place = ([name, address], index) =>
  [index && ", ", address ? el("a", { href: `#${cardId(address)}` }, name) : name];

function holding({ key, name, places, detail, processes, more_processes }) {
  const process = ([number, command]) =>
    el("span", { class: "holder", "data-key": number }, pid(number), el("bdi", "", command));
  return el("li", { class: "holding", "data-key": key },
    el("span", "who",
      el("b", "", el("bdi", "", name)),
      Object.entries(processes).map(process),
      more_processes && el("span", "holder", `and ${more_processes} more`),
    ),
    el("span", "places", Object.entries(places).map(place)),
    el("span", "detail", detail),
  );
}

function event(happening) {
  const { culprit, outcome } = happening;
  return el("li", { class: "event", "data-key": happening.key },
    time(happening.time),
    el("span", "", happening.subject),
    el("b", "", happening.event),
    el("span", "message", happening.message,
      outcome && el("span", "outcome", outcome),
      culprit && el("span", "culprit", pid(happening.pid), el("bdi", "", culprit)),
    ),
  );
}

function nic({ name, link, state, speed, transmit, receive, detail, gpus }) {
  const isUp = link === "up";
  return el("li", { class: "nic", "data-key": name },
    el("b", "", name),
    el("span", "link", state && badge(state), state !== link && ` ${isUp ? speed : link}`),
    el("span", "traffic", isUp && `sends ${transmit}, receives ${receive}`),
    el("span", "places", Object.entries(gpus).map(place)),
    el("span", "detail", detail),
  );
}

function nics({ nics: ports }) {
  const isPaired = ports.some(({ gpus }) => Object.keys(gpus).length);
  const title = `RDMA NICs${isPaired ? ", with their nearest GPUs" : " (nearest GPUs unknown)"}`;
  return table("nics", title, ports.map(nic));
}

const section = (name, title, items) =>
  items.length && el("section", { class: name, id: name }, el("h2", "", title), el("ul", "", items));

const table = (name, title, rows) =>
  rows.length && section(name, title, folded(rows, SHOWN_ROWS, "li"));

function heading(node) {
  return el("header", "top",
    el("h1", "", node.hostname || "rocm-exporter"),
    node.tenant && el("p", "whose", "Only ", el("bdi", "", node.tenant)),
    el("div", "states",
      node.counts.map(({ state, text }) =>
        state === "acknowledged" ? acknowledgedLink(text) : badge(state, text)),
      node.idle.length &&
        el("a", { class: "badge", href: "#idle" }, `${node.idle.length} held and idle`),
    ),
    el("div", "totals", Object.entries(node.totals).map(([name, text]) =>
      el("span", { "data-key": name }, el("b", "", text), ` ${name}`))),
  );
}

function view({ node, plots }) {
  const minutes = Math.round(plotSeconds(plots.ages) / 60);
  const legend = `Plots show the last ${minutes} min. ~ marks an estimate. ` +
    "Open a container's row for its processes, and for how its share is found. ";
  const findings = (list) => list.map((each) => finding(each, node));
  assignColours(node.cards);
  return el("main", "",
    heading(node),
    el("div", "notices", node.notices.map(notice)),
    section("findings", "Findings", findings(node.findings)),
    el("div", "cards", node.cards.map((gpu) => card(gpu, node, plots))),
    nics(node),
    section("set-aside", "Acknowledged findings", findings(node.acknowledged)),
    table("idle", "Held and idle", node.idle.map(holding)),
    table("ended", "Ended in the last 5 minutes", node.ended.map(holding)),
    table("events", "Recent events", node.events.map(event)),
    el("p", "legend", node.cards.length && legend, `rocm-exporter ${node.version}`),
  );
}

function title({ hostname, tenant, counts }) {
  const troubles = counts.filter(({ state }) => state !== "healthy").map(({ text }) => text);
  return [...troubles, tenant, hostname, "rocm-exporter"].filter(Boolean).join(" · ");
}

function draw(state) {
  update(document.querySelector("main"), view(state));
  document.title = title(state.node);
  document.getElementById("unreachable").hidden = true;
}

async function follow() {
  let seconds = 1;
  let shownDate = "";
  for (;;) {
    try {
      const state = await fetchJson("page/state", AbortSignal.timeout(TIMEOUT_MS));
      const { is_starting, notices, date } = state.node;
      if (is_starting && shownDate) {
        const upstream = notices.find(({ kind }) => kind === "unreachable");
        warn("starting", upstream ? `${upstream.text}.` : "The exporter is starting.", shownDate);
      } else {
        draw(state);
        shownDate = is_starting ? "" : date;
      }
      seconds = is_starting ? 1 : Math.min(Math.max(state.interval / 2, 1), 5);
    } catch (error) {
      warn("unreachable", `Cannot reach the exporter (${error.message}). Trying again.`, shownDate);
    }
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
  }
}

follow();
