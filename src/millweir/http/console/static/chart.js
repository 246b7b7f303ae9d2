// Charts over time. A series is `{ name, tone, points }`, and a point is `[time in ms, value]`.

import { h } from "./dom.js";
import { clock } from "./format.js";

const WIDTH = 600;
const HEIGHT = 120;
const SHORTEST_MS = 60_000;
const BOX = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };

/** The next number up whose half is round too. */
function ceiling(value) {
  if (value <= 2) return 2;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

function frame(series, shortest) {
  const points = series.flatMap((each) => each.points);
  const end = points.length ? Math.max(...points.map(([time]) => time)) : Date.now();
  const start = Math.min(end - shortest, ...points.map(([time]) => time));
  return { start, end, top: ceiling(Math.max(0, ...points.map(([, value]) => value))) };
}

function trace({ points, tone }, { start, end, top }) {
  if (!points.length) return [];
  const places = points.map(([time, value]) => [
    (((time - start) / (end - start)) * WIDTH).toFixed(1),
    (HEIGHT - (value / top) * HEIGHT).toFixed(1),
  ]);
  const line = `M${places.join("L")}`;
  const floor = `V${HEIGHT}H${places[0][0]}Z`;
  return [h(`path.shade.${tone}`, { d: line + floor }), h(`path.trace.${tone}`, { d: line })];
}

function showTip(event, series, { start, end }, format) {
  const box = event.currentTarget.getBoundingClientRect();
  const time = start + ((event.clientX - box.left) / box.width) * (end - start);
  const nearer = (a, b) => (Math.abs(a[0] - time) <= Math.abs(b[0] - time) ? a : b);
  const found = series.filter(({ points }) => points.length).map((each) => [each, each.points.reduce(nearer)]);
  if (!found.length) return;
  const tip = document.getElementById("tip");
  const lines = found.map(([{ name }, [, value]]) => `${format(value)} ${name}`);
  tip.textContent = [clock(found[0][1][0]), ...lines].join("\n");
  Object.assign(tip.style, { left: `${event.clientX}px`, top: `${event.clientY}px` });
  tip.hidden = false;
}

export function hideTip() {
  document.getElementById("tip").hidden = true;
}

export function chart(title, series, format) {
  const bounds = frame(series, SHORTEST_MS);
  const { start, end, top } = bounds;
  const readings = series.map(({ name, tone, points }) =>
    h(`span.reading.${tone}.${series.length > 1 ? "keyed" : ""}`, format(points.at(-1)?.[1] ?? 0), h("small", name)),
  );
  const plot = h(
    "svg",
    {
      ...BOX,
      role: "img",
      "aria-label": `${title} over time`,
      onpointermove: (event) => showTip(event, series, bounds, format),
      onpointerleave: hideTip,
    },
    h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("") }),
    series.map((each) => trace(each, bounds)),
  );
  return h(
    "section.card",
    h("header.chart-head", h("h2", title), h("div.row", readings)),
    h(
      "div.chart",
      h("div.scale", [format(top), format(top / 2), "0"].map((label) => h("span", label))),
      plot,
      h("div.times", [start, (start + end) / 2, end].map((time) => h("span", clock(time)))),
    ),
  );
}

export function sparkline(points, tone) {
  const series = { points, tone };
  return h("svg.spark", { ...BOX, "aria-hidden": "true" }, trace(series, frame([series], 1)));
}
