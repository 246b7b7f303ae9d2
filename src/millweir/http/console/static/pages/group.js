import { call } from "../api.js";
import { chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { compact, count, duration, plural } from "../format.js";
import { dialog, field, numberOrNull, options, placeInputs } from "../forms.js";
import { card, empty, figures, heading, icon, link, liveView, meter, muted, notice, table } from "../parts.js";
import { clearsIn, groupWarnings, KINDS, statusPills, TONES } from "./groups.js";

const PLACES = [["start", "The oldest record"], ["end", "The end"], ["time", "A time"], ["offset", "An offset"]];

function changeTable(changes) {
  const effect = ({ start, old, new: next }) => {
    const from = Math.max(start, old ?? start);
    if (from === next) return muted("–");
    return next < from ? `${count(from - next)} read again` : `${count(next - from)} skipped`;
  };
  return card(null, table(changes, [
    ["Partition", ({ partition }) => partition],
    ["Now", ({ old }) => count(old), "number"],
    ["After", (change) => count(change.new), "number"],
    ["Effect", effect, "number"],
  ]));
}

/** It shows what would change, and then applies what it showed. Any edit calls for a new preview. */
function resetOffsets(group, onDone) {
  const topic = h("select", options(group.topics.map((name) => [name, name])));
  const partition = h("input", { type: "number", min: 0, placeholder: "All" });
  const to = h("select", options(PLACES));
  const place = placeInputs(to);
  const preview = h("div.stack");
  const body = [
    group.members.length > 0 && notice("warn", "Offsets can be reset only once the group’s members have stopped."),
    h("div.row", field("Topic", topic), field("Partition", partition)),
    field("Move to", [to, place.elements]),
    preview,
  ];
  const asked = () => ({ group: group.group, topic: topic.value, partition: numberOrNull(partition), to: to.value, at: place.at() });
  const isStillAsked = (query) => JSON.stringify(query) === JSON.stringify(asked());
  let shown = null;
  const show = (answer) => {
    shown = answer;
    patch(preview, shown && changeTable(shown.previewed));
    element.querySelector("button.primary").textContent = shown ? "Reset" : "Preview";
  };
  const element = dialog(`Reset the offsets of ${group.group}`, body, "Preview", async () => {
    if (!shown || !isStillAsked(shown.query)) {
      const query = asked();
      const previewed = await call("reset-offsets", { ...query, preview: true });
      return show(isStillAsked(query) ? { query, previewed } : null);
    }
    const { query, previewed } = shown;
    try {
      await call("reset-offsets", { ...query, previewed });
    } finally {
      show(null);
    }
    onDone();
    return `Reset ${plural(previewed.length, "partition")} of ${query.topic}.`;
  });
  element.oninput = () => show(null);
}

function partitionTable({ partitions, members }) {
  const most = partitions.reduce((sofar, { records }) => Math.max(sofar, records), 1);
  const readers = Map.groupBy(members.flatMap((member) => member.partitions.map((key) => [String(key), member.client_id])), ([key]) => key);
  const readersOf = ({ topic, partition }) => (readers.get(`${topic},${partition}`) ?? []).map(([, client]) => client).join(", ");
  const columns = [
    ["Topic", ({ topic }) => link("topics", topic), "name"],
    ["Partition", ({ partition }) => partition, "number"],
    ["Status", statusPills],
    ["Read by", (lag) => muted(readersOf(lag) || "–"), "clip"],
    ["Committed", ({ offset }) => count(offset < 0 ? null : offset), "number"],
    ["End", ({ end }) => count(end), "number"],
    ["Lag", ({ records }) => count(records), "number"],
    ["", ({ records, status }) => meter(records / most, status === "ok" ? "accent" : TONES[status])],
    ["Behind by", ({ seconds }) => duration(seconds), "number"],
  ];
  return table(partitions, columns, empty("groups", "No offsets to show", "Lag is known once the group subscribes or commits. You see it only if you may describe all of its topics."));
}

function memberTable(members) {
  return table(members, [
    ["Client", ({ client_id }) => client_id, "name"],
    ["Host", ({ host }) => h("span.mono", host)],
    ["Partitions", ({ partitions }) => count(partitions.length), "number"],
    ["Member id", ({ id }) => h("span.mono.muted", id), "rest"],
  ]);
}

function lagCharts({ history, status }) {
  const series = (name, column, tone) => [{ name, tone, points: history.map((sample) => [sample[0], sample[column]]) }];
  const tone = status === "ok" ? "accent" : TONES[status];
  return h("div.columns", chart("Lag", series("records", 1, tone), compact), chart("Oldest unread record", series("waiting", 2, "second"), duration));
}

export function groupPage(signal, name) {
  const view = liveView(signal, "group", { name }, (group) => {
    const onclick = () => resetOffsets(group, view.refresh);
    const reset = h("button", { onclick, disabled: !group.topics.length }, icon("replay"), "Reset offsets");
    return [
      heading([name, statusPills(group)], `${KINDS[group.kind] ?? group.kind} · ${group.state}`, reset),
      groupWarnings(group),
      figures(
        ["Lag", count(group.records), "records"],
        ["Behind by", duration(group.seconds)],
        ["Clears in", clearsIn(group)],
        ["Members", count(group.members.length)],
      ),
      group.status && lagCharts(group),
      card("Partitions", partitionTable(group)),
      group.members.length > 0 && card("Members", memberTable(group.members)),
    ];
  });
  return view;
}
