// What pages are made of.

import { call, live } from "./api.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";

const MOST_ROWS = 1000;
const ICONS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  topics: "M4 6h16M4 12h16M4 18h10M18 18h2",
  groups: "M3 12h6M9 12c4 0 3-7 8-7h4M9 12h12M9 12c4 0 3 7 8 7h4",
  connectors: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  letters: "M3 6h18v13H3zM3 7l9 7 9-7",
  plus: "M12 5v14M5 12h14",
  replay: "M4 4v6h6M4.5 10A8 8 0 1 1 5 16",
  alert: "M12 4 2.5 20h19zM12 10v4M12 17v.2",
  theme: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 3v18M12 9l5-4M12 15l8-7M13 20l8-7",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const tag = (text) => h("span.tag", text);
export const muted = (...text) => h("span.muted", text);
export const notice = (tone, ...text) => h(`div.notice.${tone}`, icon("alert"), h("p", text));
export const empty = (name, title, ...text) => h("div.empty", icon(name), h("h3", title), h("p", text));
export const address = (...path) => `#/${path.map(encodeURIComponent).join("/")}`;
export const link = (section, name) => h("a", { href: address(section, name), title: name }, name);

export function heading(title, subtitle, ...actions) {
  return h("header.heading", h("div", h("h1.row", title), subtitle && h("p", subtitle)), actions);
}

export function card(title, body, aside) {
  return h("section.card", title && h("header", h("h2", title), aside), body);
}

/** Each figure is `[label, value, note, tone]`. */
export function figures(...items) {
  const figure = ([label, value, note, tone]) =>
    h(`div.${tone || ""}`, h("dt", label), h("dd", value, note && h("small", note)));
  return h("dl.card.figures", items.filter(Boolean).map(figure));
}

export function meter(share, tone) {
  return h(`span.meter.${tone}`, h("i", { style: { width: `${(100 * share).toFixed(1)}%` } }));
}

export function tabs(current, items) {
  const tab = ([label, href]) => h("a", { href, "aria-current": href === current && "page" }, label);
  return h("nav.tabs", items.map(tab));
}

export const headRow = (columns) => h("tr", columns.map(([title, , kind]) => h(`th.${kind === "number" ? kind : ""}`, title)));
export const cells = (columns, row) => columns.map(([, cell, kind = ""]) => h(`td.${kind}`, [cell(row)]));

/** Each column is `[title, row => content, class]`. */
export function table(rows, columns, ifEmpty) {
  if (!rows.length) return ifEmpty;
  columns = columns.filter(Boolean);
  const body = rows.slice(0, MOST_ROWS).map((row) => h("tr", cells(columns, row)));
  return [
    h("div.scroller", h("table", h("thead", headRow(columns)), h("tbody", body))),
    rows.length > MOST_ROWS && h("footer", `The first ${count(MOST_ROWS)} of ${count(rows.length)}.`),
  ];
}

export function filterBox(label, oninput) {
  const box = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  box.admits = (name) => name.toLowerCase().includes(box.value.trim().toLowerCase());
  return box;
}

export function refused(error) {
  const title = { 403: "You may not see this", 404: "Not found" }[error.status] ?? "That did not work";
  return card(null, empty("alert", title, error.message));
}

/** An element that shows a view, and keeps it fresh. `redraw` uses the last answer again. */
export function liveView(signal, name, query, render) {
  const element = h("div.stack");
  let answer;
  element.redraw = () => answer && patch(element, render(answer));
  element.refresh = live(
    signal,
    async () => {
      answer = await call(name, query, { signal });
      element.redraw();
    },
    (error) => patch(element, refused(error)),
  );
  return element;
}
