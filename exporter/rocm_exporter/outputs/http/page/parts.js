// What the node's page and the fleet's both show, and how they ask for it.

import { el } from "./dom.js";

// A line may break between a command's words, but not after the dashes of a flag.
const command = (text) =>
  el("code", "", text.split(/( )/).map((word) => (word === " " ? word : el("span", "", word))));

// Our own advice and notices put commands in backticks.
export const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? command(part) : part));

export const notice = ({ kind, text }) =>
  el("p", { class: `notice ${kind}`, "data-key": kind }, withCode(text));

export function runbookLink(reason) {
  const href = `page/runbook#${reason}`;
  return el("a", { class: "runbook", href, "aria-label": `Runbook for ${reason}` }, "Runbook");
}

export function historyLink(gpu, words = "History") {
  const href = `page/history?gpu=${encodeURIComponent(gpu)}`;
  return el("a", { class: "history", href, "aria-label": `History of ${gpu}` }, words);
}

export async function fetchJson(path, signal) {
  // A URL that holds a user name and password cannot be fetched, and `origin` has neither.
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal });
  if (response.ok) return response.json();
  // Our own refusals are plain text. A proxy's is a whole page.
  const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error((isOurs && (await response.text()).trim()) || `HTTP ${response.status}`);
}

// It greys out the last view, which stays with its open rows, its selection and its scroll.
export function warn(state, text, shownDate) {
  const warning = document.getElementById("unreachable");
  warning.textContent = shownDate ? `${text} What is shown is from ${shownDate}.` : text;
  warning.hidden = false;
  document.title = `${state} · rocm-exporter`;
}
