// Draws what page/state describes. Every string goes into a text node, never into markup.

const TIMEOUT_MS = 5000;
const SHORTEST_PLOT_SECONDS = 60;
const SHOWN_TENANTS = 8; // the rest are folded away
const COLOURS = 8;
const SVG_TAGS = new Set(["svg", "path", "rect"]);

function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (typeof attributes === "string") attributes = attributes ? { class: attributes } : {};
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// Changes only what differs, so that a selection, the focus and opened details outlast an update.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, i) => (olds[i] ? patch(olds[i], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

// A container keeps its colour on every card, for as long as the page is open.
const colours = new Map();
function colour(name) {
  if (!colours.has(name)) colours.set(name, `colour${colours.size % COLOURS}`);
  return colours.get(name);
}

function canvas(name, ...shapes) {
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  return el("svg", { class: name, ...frame }, ...shapes);
}

const plotSeconds = (ages) => Math.max(ages[0], SHORTEST_PLOT_SECONDS);

// The top is the card's limit, which is 1. A missing value breaks the line.
function plot(ages, values) {
  const top = Math.max(1, ...values);
  const runs = [[]];
  values.forEach((value, i) => {
    if (value === null) return runs.push([]);
    const x = 100 - (100 * ages[i]) / plotSeconds(ages);
    runs.at(-1).push([x.toFixed(1), (97 - (94 * value) / top).toFixed(1)]);
  });
  const drawn = runs.filter((run) => run.length);
  const line = (run) => `M${run.join("L")}h0`;
  const area = (run) => `${line(run)}V100H${run[0][0]}Z`;
  return canvas(
    "plot",
    el("path", { class: "area", d: drawn.map(area).join("") }),
    el("path", { class: "line", d: drawn.map(line).join("") }),
  );
}

function figure({ label, text, detail }, ages, values) {
  return el("div", `figure ${label.toLowerCase()}`,
    el("div", "label", label),
    el("div", "reading", el("b", "", text), el("span", "", detail)),
    plot(ages, values),
  );
}

function partition({ index, ratio, utilization, memory }, tenants) {
  const names = tenants.filter((t) => t.partition === index).map((t) => t.share.name);
  const title = [`Partition ${index}: ${utilization}, ${memory}`, ...names].join("\n");
  const height = 100 * (ratio ?? 0);
  return el("div", { class: `partition ${names.length ? `held ${colour(names[0])}` : ""}`, title },
    canvas("", el("rect", { y: 100 - height, width: 100, height })),
    el("small", "", `P${index}`),
    el("span", "", utilization),
  );
}

function shareBar(tenants) {
  let x = 0;
  return canvas("shares", tenants.map(({ share, ratio }) => {
    const bar = el("rect", { class: colour(share.name), x, width: 100 * ratio, height: 100 });
    x += 100 * ratio;
    return bar;
  }));
}

const cells = ({ utilization, memory, power }) =>
  [utilization, memory, power].map((text) => el("span", "number", text));

function tenant({ share, partition, method, processes }) {
  const place = partition === null ? "" : `P${partition} `;
  const name = el("span", { class: `name ${colour(share.name)}`, title: share.name },
    el("small", "", place), el("bdi", "", share.name));
  return el("details", "tenant",
    el("summary", "row", name, el("span", "method", method), processes.length && cells(share)),
    processes.map((p) => el("div", "row process", el("bdi", "", p.name), cells(p))),
  );
}

function tenantList({ tenants, unused }) {
  const folded = tenants.slice(SHOWN_TENANTS);
  return el("div", "tenants",
    tenants.length ? shareBar(tenants) : el("p", "unused", unused),
    tenants.slice(0, SHOWN_TENANTS).map(tenant),
    folded.length &&
      el("details", "more", el("summary", "", `${folded.length} more`), folded.map(tenant)),
  );
}

const badge = (state, text = state) => el("span", `badge ${state}`, text);

function card(gpu, { ages, values }) {
  const series = (column) => values[gpu.address].map((point) => point?.[column] ?? null);
  return el("article", { class: `card ${gpu.state}`, "data-gpu": gpu.address },
    el("header", "",
      el("h2", "", `GPU ${gpu.index}`),
      gpu.note && badge("note", gpu.note),
      badge(gpu.state),
    ),
    el("p", "identity", [gpu.model, gpu.address, gpu.mode].filter(Boolean).join(" · ")),
    el("div", "figures", gpu.figures.map((each, column) => figure(each, ages, series(column)))),
    el("div", "partitions", gpu.partitions.map((each) => partition(each, gpu.tenants))),
    tenantList(gpu),
  );
}

// Our own advice and notices put commands in backticks.
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? el("code", "", part) : part));

function finding({ subject, state, reason, evidence, age, action, advice }) {
  return el("li", `finding ${state}`,
    el("div", "title", badge(state), el("b", "", reason), el("span", "", subject), el("time", "", age)),
    el("p", "", evidence),
    el("p", "action", el("b", "", `Action: ${action}. `), withCode(advice)),
  );
}

function event({ age, subject, event, message, culprit }) {
  return el("li", "event",
    el("time", "", age),
    el("span", "", subject),
    el("b", "", event),
    el("span", "message", message, culprit && el("bdi", "culprit", culprit)),
  );
}

const section = (name, title, items) =>
  el("section", name, items.length && [el("h2", "", title), el("ul", "", items)]);

function view({ node, plots }) {
  const minutes = Math.round(plotSeconds(plots.ages) / 60);
  const legend = `Plots show the last ${minutes} min. ~ marks an estimated share. `;
  return el("main", "",
    el("header", "top",
      el("h1", "", node.hostname || "rocm-exporter"),
      el("div", "states", Object.entries(node.states).map(([s, n]) => badge(s, `${n} ${s}`))),
      el("div", "totals", Object.entries(node.totals).map(([name, text]) =>
        el("span", "", el("b", "", text), ` ${name}`))),
    ),
    el("div", "", node.notices.map(({ kind, text }) => el("p", `notice ${kind}`, withCode(text)))),
    section("findings", "Findings", node.findings.map(finding)),
    el("div", "cards", node.cards.map((gpu) => card(gpu, plots))),
    section("events", "Recent events", node.events.map(event)),
    el("p", "legend", node.cards.length && legend, `rocm-exporter ${node.version}`),
  );
}

function title({ hostname, states }) {
  const troubled = Object.entries(states).filter(([state]) => state !== "healthy");
  return [...troubled.map(([state, n]) => `${n} ${state}`), hostname, "rocm-exporter"].join(" · ");
}

async function fetchState() {
  // A URL that holds a user name and password cannot be fetched, and `origin` has neither.
  const url = new URL("page/state", location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function follow() {
  const warning = document.getElementById("unreachable");
  let seconds = 1;
  let shown = "";
  for (;;) {
    try {
      const state = await fetchState();
      patch(document.querySelector("main"), view(state));
      document.title = title(state.node);
      warning.hidden = true;
      shown = ` What is shown is from ${new Date().toLocaleTimeString()}.`;
      seconds = Math.min(Math.max(state.interval / 2, 1), 5);
    } catch (error) {
      warning.textContent = `Cannot reach the exporter (${error.message}). Trying again.${shown}`;
      warning.hidden = false;
      document.title = "unreachable · rocm-exporter";
    }
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
  }
}

follow();
