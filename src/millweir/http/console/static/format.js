// Numbers, sizes and times, for people.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const two = (number) => String(number).padStart(2, "0");

export const count = (number) => (number == null ? NONE : whole.format(number));
export const compact = (number) => (number == null ? NONE : short.format(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

export function bytes(size) {
  if (size == null) return NONE;
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; size >= 999.5 && unit < units.length - 1; unit++) size /= 1000;
  return `${unit ? Number(size.toPrecision(3)) : Math.round(size)} ${units[unit]}`;
}

export const bytesPerSecond = (rate) => `${bytes(rate)}/s`;

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  seconds = Math.round(seconds);
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const first = units.findIndex(([length]) => seconds >= length);
  const [length, name] = units[first];
  const [smaller, smallerName] = units[first + 1] ?? [];
  const rest = smaller ? Math.floor((seconds % length) / smaller) : 0;
  return `${Math.floor(seconds / length)} ${name}${rest ? ` ${rest} ${smallerName}` : ""}`;
}

export function clock(ms) {
  const date = new Date(ms);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

/** In the browser's time zone. */
export function moment(ms) {
  const date = new Date(ms);
  if (ms < 0 || Number.isNaN(date.getTime())) return NONE;
  const day = [date.getFullYear(), two(date.getMonth() + 1), two(date.getDate())].join("-");
  return `${day} ${clock(ms)}.${String(date.getMilliseconds()).padStart(3, "0")}`;
}

/** Spells out control characters, and those that would turn the text around them backwards. */
export function visible(text) {
  const unseen = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(unseen, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
