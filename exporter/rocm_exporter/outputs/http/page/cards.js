// A GPU's card: its figures and plots, its partitions, and who is on it.

import { colour } from "./colours.js";
import { badge, canvas, el, folded, pid, time } from "./dom.js";
import { historyLink } from "./parts.js";

const SHORTEST_PLOT_SECONDS = 60;
const SHOWN_TENANTS = 8;

const shownTenants = new Map(); // their keys, by GPU

export const plotSeconds = (ages) => Math.max(ages[0], SHORTEST_PLOT_SECONDS);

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

function figure({ label, text, detail, scope }, ages, values) {
  return el("div", `figure ${label.toLowerCase()}`,
    el("div", "label", scope ? `${label} of ${scope}` : label),
    el("div", "reading", el("b", "", text), el("span", "", detail)),
    plot(ages, values),
  );
}

function partition({ index, ratio, utilization, memory }, tenants) {
  const own = tenants.filter((tenant) => tenant.partition === index);
  const names = own.map((tenant) => tenant.share.name);
  const title = [`Partition ${index}: ${utilization}, ${memory}`, ...names].join("\n");
  const height = 100 * (ratio ?? 0);
  const paint = own.length ? colour(own[0].owner) : "currentColor";
  return el("div", { class: `partition ${own.length ? "held" : ""}`, title },
    canvas("",
      el("rect", { class: "level", y: 100 - height, width: 100, height, fill: paint }),
      own.length && el("rect", { class: "ring", width: 100, height: 100, stroke: paint }),
    ),
    el("small", "", `P${index}`),
    el("span", "", utilization),
  );
}

function shareBar(tenants) {
  let x = 0;
  return canvas("shares", tenants.map(({ owner, ratio }) => {
    const bar = el("rect", { fill: colour(owner), x, width: 100 * ratio, height: 100 });
    x += 100 * ratio;
    return bar;
  }));
}

const cells = ({ utilization, memory, power }) =>
  el("span", "numbers", [utilization, memory, power].map((text) => el("span", "number", text)));

const keyOf = ({ partition, owner }) => `${partition} ${owner}`;

function tenant(row, methods) {
  const { owner, share, partition, method, last_seen, processes, more_processes } = row;
  const pids = Object.keys(processes);
  const place = partition === null ? "" : `P${partition} `;
  const swatch = canvas("swatch", el("rect", { fill: colour(owner), width: 100, height: 100 }));
  const process = (number) => el("div", { class: "row process", "data-key": number },
    el("span", "command", pid(number), el("bdi", "", processes[number].name)),
    !last_seen && cells(processes[number]),
  );
  return el("details", { class: "tenant", "data-key": keyOf(row) },
    el("summary", "row",
      el("span", "name", swatch, el("small", "", place), el("bdi", "", share.name)),
      el("span", "method", method),
      last_seen ? el("span", "seen", `seen ${last_seen.age}`) : pids.length && cells(share),
    ),
    pids.map(process),
    more_processes && el("p", "more", `It had ${more_processes} more on this GPU.`),
    last_seen &&
      el("p", "caution", "Last seen ", time(last_seen), ". Check a PID before you use it."),
    el("p", "meaning", methods[method]),
  );
}

// Those that take most of the GPU's time or memory go above the fold. One keeps its place there
// until another takes clearly more, or rows with like loads would swap at every sample.
function largestFirst({ address, tenants }) {
  const before = shownTenants.get(address);
  const part = (row) => Math.max(row.ratio, row.memory_ratio);
  const weight = (row) => (before?.has(keyOf(row)) ? 1.25 * part(row) + 0.01 : part(row));
  const largest = [...tenants].sort((a, b) => weight(b) - weight(a)).slice(0, SHOWN_TENANTS);
  const shown = new Set(largest.map(keyOf));
  shownTenants.set(address, shown);
  return [...tenants].sort((a, b) => shown.has(keyOf(b)) - shown.has(keyOf(a)));
}

function tenantList(gpu, methods) {
  const tenants = largestFirst(gpu);
  return el("div", "tenants",
    tenants.length ? shareBar(tenants) : el("p", "unused", gpu.unused),
    folded(tenants.map((each) => tenant(each, methods)), SHOWN_TENANTS, "div"),
  );
}

export const acknowledgedLink = (text = "acknowledged") =>
  el("a", { class: "badge acknowledged", href: "#set-aside" }, text);

export const cardId = (address) => `gpu-${address}`;

export function card(gpu, node, { ages, values }) {
  const series = (column) => values[gpu.address].map((point) => point?.[column] ?? null);
  const id = cardId(gpu.address);
  return el("article", { class: `card ${gpu.state}`, id, "data-key": gpu.address },
    el("header", "",
      el("h2", "", `GPU ${gpu.index}`),
      gpu.note && badge("note", gpu.note),
      badge(gpu.state),
      node.acknowledged.some((found) => found.gpu === gpu.address) && acknowledgedLink(),
    ),
    el("p", "identity", [gpu.model, gpu.address, gpu.mode].filter(Boolean).join(" · ")),
    el("p", "board",
      gpu.serial && el("span", "", "Serial ", el("span", "serial", gpu.serial)),
      node.has_history && historyLink(gpu.address),
    ),
    el("div", "figures", gpu.figures.map((each, column) => figure(each, ages, series(column)))),
    el("div", "partitions", gpu.partitions.map((each) => partition(each, gpu.tenants))),
    tenantList(gpu, node.methods),
  );
}
