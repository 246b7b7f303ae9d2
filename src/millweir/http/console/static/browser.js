// The record browser: pages of a topic's records, a search through them, and a live tail.

import { call, pause, showOutage } from "./api.js";
import { brief, details } from "./contents.js";
import { h, patch } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { numberOrNull, options, partitionChoice, placeInputs } from "./forms.js";
import { cells, empty, headRow, meter, muted, notice } from "./parts.js";

const PAGE = 50;
const TAIL_MS = 700;
const MOST_IN_TAIL = 200;
const STARTS = [["newest", "Newest first"], ["oldest", "Oldest first"], ["time", "From a time"], ["offset", "From an offset"]];

export const PLACE_COLUMNS = [
  ["Time", (record) => muted(moment(record.timestamp))],
  ["Partition", (record) => record.partition, "number"],
  ["Offset", (record) => count(record.offset), "number"],
];

export function contentColumns(search) {
  return [
    ["Key", (record) => h("span.mono", brief(record.key, search)), "clip"],
    ["Value", (record) => h("span.mono", brief(record.value, search)), "rest"],
  ];
}

export class RecordBrowser {
  #topic; #columnsFor; #signal; #controls; #query; #columns;
  #run = new AbortController();
  #body = h("tbody");
  #head = h("thead");
  #message = h("div.stack");
  #footer = h("footer");
  #shown = 0;
  #read = 0;

  /** `columnsFor(search)` gives the table's columns. */
  constructor(signal, topic, partitions, columnsFor, ...actions) {
    this.#signal = signal;
    this.#topic = topic;
    this.#columnsFor = columnsFor;
    signal.addEventListener("abort", () => this.#run.abort());
    const start = h("select", { "aria-label": "Start" }, options(STARTS));
    const label = "Search keys, values and headers";
    const search = h("input.grow", { type: "search", placeholder: label, "aria-label": label, maxlength: 1000 });
    const tail = h("button", { type: "button", "aria-pressed": "false", onclick: () => this.#toggleTail() }, "Live tail");
    this.#controls = { start, search, tail, place: placeInputs(start), partition: partitionChoice(partitions, "All partitions") };
    const bar = h("form.row.grow", search, this.#controls.partition, start, this.#controls.place.elements, h("button", "Show"), tail, actions);
    bar.onsubmit = (event) => (event.preventDefault(), this.reload());
    bar.onchange = (event) => event.target.tagName === "SELECT" && bar.checkValidity() && this.reload();
    const rows = h("div.scroller", h("table", this.#head, this.#body));
    this.element = h("section.card", h("header", bar), rows, this.#message, this.#footer);
    this.reload();
  }

  get #isTailing() {
    return this.#controls.tail.ariaPressed === "true";
  }

  reload() {
    const { start, search, tail, place, partition } = this.#controls;
    if (start.value !== "newest") tail.ariaPressed = "false";
    const from = { start: start.value, at: place.at() || 0, partition: numberOrNull(partition) };
    this.#query = { topic: this.#topic, search: search.value, ...from };
    this.#columns = this.#columnsFor(search.value);
    this.#shown = this.#read = 0;
    this.#head.replaceChildren(headRow(this.#columns));
    this.#body.replaceChildren();
    this.#begin((signal) => (this.#isTailing ? this.#follow(signal) : this.#fill(signal, null)));
  }

  #toggleTail() {
    const { start, tail } = this.#controls;
    if (this.#isTailing) {
      tail.ariaPressed = "false";
      this.#run.abort();
      return patch(this.#footer, "Paused.");
    }
    tail.ariaPressed = "true";
    start.value = "newest";
    start.dispatchEvent(new Event("change"));
    this.reload();
  }

  /** One piece of work at a time: a new one ends the one before. */
  async #begin(work) {
    this.#run.abort();
    if (this.#signal.aborted) return;
    const { signal } = (this.#run = new AbortController());
    patch(this.#message);
    patch(this.#footer, "Reading…");
    try {
      await work(signal);
    } catch (error) {
      if (signal.aborted) return;
      this.#controls.tail.ariaPressed = "false";
      patch(this.#message, empty("alert", "The records can’t be read", error.message));
      patch(this.#footer);
    }
  }

  async #fill(signal, ranges) {
    const wanted = this.#shown + PAGE;
    for (;;) {
      const page = await call("records", { ...this.#query, ranges, limit: wanted - this.#shown }, { signal });
      this.#body.append(...page.records.map((record) => this.#row(record)));
      this.#shown += page.records.length;
      this.#read += page.read;
      ranges = page.ranges;
      if (!page.left || this.#shown >= wanted) return this.#rest(page);
      const stop = h("button.small", { onclick: () => (this.#run.abort(), this.#rest(page)) }, "Stop");
      patch(this.#footer, stop, meter(this.#read / (this.#read + page.left), "accent"), this.#progress(page));
    }
  }

  #progress({ left }) {
    if (!this.#query.search) return `${plural(this.#shown, "record")}${left ? "" : "; there are no more"}.`;
    const searched = left ? `${count(this.#read)} of ${count(this.#read + left)}` : `all ${count(this.#read)}`;
    return `${count(this.#shown)} found in ${searched} offsets.`;
  }

  #rest(page) {
    const more = () => this.#begin((signal) => this.#fill(signal, page.ranges));
    patch(this.#footer, page.left > 0 && h("button.small", { onclick: more }, "Load more"), this.#progress(page));
    const nothing = this.#query.search
      ? empty("search", "Nothing found", "No key, value or header that was read holds that text.")
      : empty("topics", "No records here", "Produce one, or start the live tail and watch them arrive.");
    const offline = `Left out, for want of a leader: partition ${page.offline.join(", ")}.`;
    patch(this.#message, !this.#shown && nothing, page.offline.length > 0 && notice("warn", offline));
  }

  async #follow(signal) {
    let after = null;
    let skipped = 0;
    while (!signal.aborted) {
      try {
        const page = await call("records", { ...this.#query, after, limit: PAGE }, { signal });
        showOutage(null);
        this.#body.prepend(...page.records.map((record) => this.#row(record, after ? "is-new" : "")));
        while (this.#body.childElementCount > MOST_IN_TAIL) this.#body.lastChild.remove();
        if (after) skipped += page.left;
        after = page.ends;
        patch(this.#footer, "Following new records.", skipped > 0 && ` ${count(skipped)} came too fast to show.`);
      } catch (error) {
        if (signal.aborted || !error.isOutage) throw error;
        showOutage(error);
      }
      await pause(TAIL_MS);
    }
  }

  #row(record, kind = "") {
    const { search } = this.#query;
    const row = h(`tr.record.${kind}`, { tabindex: 0, "aria-expanded": "false" }, cells(this.#columns, record));
    const toggle = () => {
      const opens = row.ariaExpanded !== "true";
      row.ariaExpanded = String(opens);
      if (opens) row.after(h("tr.opened", h("td", { colspan: this.#columns.length }, details(record, search))));
      else row.nextSibling?.remove();
    };
    row.onclick = (event) => event.target.closest("a, button, input") || toggle();
    row.onkeydown = (event) => event.target === row && event.key === "Enter" && toggle();
    return row;
  }
}
