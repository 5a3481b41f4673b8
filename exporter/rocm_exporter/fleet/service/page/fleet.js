// Polls for what needs attention, and asks for each report when someone chooses it.

import { badge, el, folded, time, update } from "./dom.js";
import { fetchJson, historyLink, notice, runbookLink, warn, withCode } from "./parts.js";
import { incomplete, jobReport, monthsUse, notes, table, text } from "./reports.js";
import { ZONES, knownZone, monthsBetween, utcOffsets } from "./zones.js";

const POLL_MS = 15000;
const TIMEOUT_MS = 30000;
const SHOWN_CONCERNS = 10;
const TITLES = { attention: "Needs attention", boards: "Worst boards", use: "Use", job: "A job's report" };

let overview = null;
const reports = {}; // by name; each has its `request`, and then its `answer` or its `error`

// The choices are in the URL, so that a link or a reload shows the same.
const given = (name) => new URLSearchParams(location.search).get(name);
const months = (zone) => monthsBetween(...overview.recorded, zone);

function useChoices() {
  const zone = knownZone(given("zone"));
  return { month: given("month") ?? months(zone)[0], zone, by: given("by") ?? overview.usual_key };
}

const useQuery = ({ month, zone, by }) => ({ month, by, utc_offsets: utcOffsets(month, zone) });

function choose(values) {
  const url = new URL(document.URL);
  for (const [name, value] of Object.entries(values)) url.searchParams.set(name, value);
  history.replaceState(null, "", url);
}

async function ask(name, parameters = {}) {
  reports[name]?.request.abort();
  const report = (reports[name] = { request: new AbortController() });
  draw();
  try {
    const path = `page/${name}?${new URLSearchParams(parameters)}`;
    report.answer = await fetchJson(path, report.request.signal);
  } catch (error) {
    report.error = error.message;
  }
  draw();
}

function shown(name, view) {
  const { request, answer, error } = reports[name] ?? {};
  return [
    el("p", { class: error ? "notice refusal" : "about", role: "status" },
      error ?? (request && !answer && "Working it out...")),
    answer && view(answer),
  ];
}

const concern = ({ key, state, reason, subject, since, evidence, advice, board, is_in_runbook }) =>
  el("li", { class: `finding ${state}`, "data-key": key },
    el("div", "title", badge(state), el("b", "", reason), text(subject), time(since)),
    el("p", "evidence", evidence),
    el("p", "action", withCode(advice)),
    el("p", "links",
      is_in_runbook && runbookLink(reason),
      board && [historyLink(board), el("span", "detail", "Serial ", el("span", "serial", board))],
    ),
  );

const attention = ({ concerns, more_concerns }) => [
  concerns.length
    ? el("ul", "", folded(concerns.map(concern), SHOWN_CONCERNS, "li"))
    : el("p", "panel", "Nothing needs attention."),
  more_concerns && el("p", "about", `${more_concerns} more are not listed.`),
];

function boards({ about, missing, table: worst, notes: lines }) {
  const link = (board) => (board === "not known" ? board : historyLink(board, text(board)));
  const ranking = worst.rows.length && table("Boards", worst, link);
  return [incomplete(missing), el("p", "about", about), ranking, notes(lines)];
}

function select(title, name, values, chosen) {
  const option = (value) =>
    el("option", { "data-key": value, value, ...(value === chosen && { selected: "" }) }, value);
  return el("label", "", title, el("select", { name }, [...new Set([...values, chosen])].map(option)));
}

function use() {
  const choices = useChoices();
  const jobLink = (job) =>
    el("a", { href: `?${new URLSearchParams({ ...choices, job })}#job` }, text(job));
  return [
    el("form", { "data-report": "use" },
      select("Month", "month", months(choices.zone), choices.month),
      select("Zone", "zone", ZONES, choices.zone),
      select("By", "by", overview.keys, choices.by),
      el("a", { href: `page/use.csv?${new URLSearchParams(useQuery(choices))}` }, "Download CSV"),
    ),
    shown("use", (answer) => monthsUse(answer, ["job", "workload"].includes(choices.by) && jobLink)),
  ];
}

const job = () => [
  el("form", { "data-report": "job" },
    el("label", "", "Slurm job, or NAMESPACE/WORKLOAD",
      el("input", { name: "job", value: given("job") ?? "", required: "", autocapitalize: "off" })),
    el("button", "", "Show"),
  ),
  shown("job", jobReport),
];

const section = (id, ...content) =>
  el("section", { class: id === "attention" ? "findings" : id, id }, el("h2", "", TITLES[id]), content);

function draw() {
  update(document.querySelector("main"), el("main", "",
    el("header", "top",
      el("h1", "", "Fleet"),
      el("div", "states", overview.counts.map(({ state, text: words }) => badge(state, words))),
      el("nav", "", Object.entries(TITLES).map(([id, title]) => el("a", { href: `#${id}` }, title))),
    ),
    el("div", "notices", overview.notices.map(notice)),
    section("attention", attention(overview)),
    section("boards", el("div", "panel", shown("boards", boards))),
    section("use", el("div", "panel", use())),
    section("job", el("div", "panel", job())),
    el("p", "legend", `rocm-exporter ${overview.version}`),
  ));
}

function submit(event) {
  event.preventDefault();
  const form = event.target.closest("form");
  const values = Object.fromEntries(new FormData(form));
  choose(values);
  const { report } = form.dataset;
  ask(report, report === "use" ? useQuery(values) : values);
}

async function askForAll() {
  const named = given("job");
  const month = useQuery(useChoices());
  await Promise.all([ask("boards"), ask("use", month), named && ask("job", { job: named })]);
}

const scrollToHash = () => document.getElementById(location.hash.slice(1))?.scrollIntoView();

async function follow() {
  const warning = document.getElementById("unreachable");
  for (;;) {
    try {
      overview = await fetchJson("page/overview", AbortSignal.timeout(TIMEOUT_MS));
      if (!reports.use) askForAll().then(scrollToHash); // its section was not there at first
      else if (!warning.hidden) askForAll(); // what was asked meanwhile has failed
      else draw();
      document.title = `${overview.title} · rocm-exporter`;
      warning.hidden = true;
    } catch (error) {
      warn("unreachable", `Cannot ask the service (${error.message}). Trying again.`, overview?.date);
    }
    await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}

addEventListener("submit", submit);
addEventListener("change", (event) => event.target.matches("select") && submit(event));
follow();
