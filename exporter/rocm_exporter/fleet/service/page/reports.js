// Draws a month's use and a job's report. The service has put every figure in words.

import { assignColours, colour } from "./colours.js";
import { badge, canvas, el, folded } from "./dom.js";
import { withCode } from "./parts.js";

const SHOWN_MISSING = 5;
const OTHERS_COLOUR = "#8b95a3";

export const text = (words) => el("bdi", "", words);

// `first` draws a row's first cell.
export function table(name, { headings, names, rows, total }, first = text) {
  const kind = (column) => (column < names ? "words" : "");
  const line = (cells, draw) => el("tr", "", cells.map((cell, column) =>
    el("td", kind(column), column ? text(cell) : draw(cell))));
  return el("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": name },
    el("table", "",
      el("thead", "", el("tr", "", headings.map((each, column) => el("th", kind(column), each)))),
      el("tbody", "", rows.map((cells) => line(cells, first))),
      total && el("tfoot", "", line(total, text)),
    ),
  );
}

export const notes = (lines) => el("ul", "notes", lines.map((line) => el("li", "", line)));

export const incomplete = (missing) => missing.length &&
  el("div", "notice incomplete",
    el("b", "", "This report is incomplete."),
    el("ul", "", folded(missing.map((words) => el("li", "", words)), SHOWN_MISSING, "li")),
  );

function chart({ days, keys, top, label }, paint) {
  function bar({ date, hours }) {
    let y = 100;
    const names = [...keys, "others"];
    const lines = hours.map((each, i) => each && `${names[i]}: ${each.toFixed(1)}`).filter(Boolean);
    return el("div", { title: [date, ...lines].join("\n") }, canvas("", hours.map((each, i) => {
      const height = (100 * each) / top;
      y -= height;
      return height > 0 && el("rect", { y, height, width: 100, fill: paint(keys[i]) });
    })));
  }
  return el("div", { class: "chart", role: "img", "aria-label": label },
    el("p", "axis", label),
    el("div", "bars days", days.map(bar)),
    el("div", "axis days", days.map(({ date }) => el("span", "", `${Number(date.slice(-2))}`))),
  );
}

// `jobLink` is null unless the rows are jobs or workloads.
export function monthsUse(use, jobLink) {
  const { keys } = use.chart;
  assignColours([{ tenants: keys.map((owner) => ({ owner })) }]);
  const paint = (key) => (keys.includes(key) ? colour(key) : OTHERS_COLOUR);
  const name = (key) => [
    canvas("swatch", el("rect", { fill: paint(key), width: 100, height: 100 })),
    jobLink && !key.startsWith("(") ? jobLink(key) : text(key),
  ];
  return [
    incomplete(use.missing),
    el("p", "about", use.about),
    use.table.rows.length
      ? [use.chart.top > 0 && chart(use.chart, paint), table("Use", use.table, name)]
      : el("p", "nothing", "Nothing was recorded in this month."),
    notes(use.notes),
  ];
}

const cause = ({ summary, evidence, owner, advice }, index) =>
  el("li", `finding ${index ? "" : "degraded"}`,
    el("div", "title", badge("degraded", index ? "also" : "likeliest cause"), el("b", "", summary)),
    evidence.map((words) => el("p", "evidence", words)),
    el("p", "action", el("b", "", `For the ${owner} to mend: `), withCode(advice)),
  );

const run = (each) =>
  el("article", "run",
    el("h3", "", each.title),
    el("p", "about", each.about),
    each.causes.length && el("ul", "run", each.causes.map(cause)),
    each.remarks.map((words) => el("p", "remark", words)),
    table(`GPUs of ${each.title}`, each.table),
    notes(each.notes),
  );

export const jobReport = ({ missing, runs, notes: lines }) =>
  [incomplete(missing), runs.map(run), notes(lines)];
