// Zones are worked out here, since the service's zone files may lack the browser's name for one.

const DAY = 86400;
const STEP = 900; // clocks change on a quarter of an hour
const MAX_MONTHS = 120;

const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const ZONES = [...new Set([own, "UTC", ...Intl.supportedValuesOf("timeZone")])];

// Browsers list a zone under different names, and each knows them all.
export function knownZone(name) {
  try {
    return Intl.DateTimeFormat("en", { timeZone: name ?? own }).resolvedOptions().timeZone;
  } catch {
    return own;
  }
}

// Gives a function from Unix time to what that zone's clocks show, as 2026-12-01T08:00:00.
function clockOf(timeZone) {
  const format = new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short", timeStyle: "medium" });
  return (time) => format.format(time * 1000).replace(" ", "T");
}

// The latest first, as 2026-12.
export function monthsBetween(since, until, zone) {
  const [first, last] = [since, until].map(clockOf(zone)).map((time) => time.slice(0, 7));
  const months = [];
  for (const day = new Date(`${last}-01`); months.length < MAX_MONTHS && months.at(-1) !== first;) {
    months.push(day.toISOString().slice(0, 7));
    day.setUTCMonth(day.getUTCMonth() - 1);
  }
  return months;
}

// Around that month, as the service's `Calendar` takes them.
export function utcOffsets(month, zone) {
  const clock = clockOf(zone);
  const offsetAt = (time) => Date.parse(`${clock(time)}Z`) / 1000 - time;
  const start = Date.parse(`${month}-01`) / 1000 - DAY || 0; // the service refuses a bad month
  let offset = offsetAt(start);
  const parts = [offset];
  for (let time = start; time < start + 33 * DAY; time += STEP) {
    const next = offsetAt(time);
    if (next !== offset) parts.push(`${time}:${next}`);
    offset = next;
  }
  return parts.join();
}
