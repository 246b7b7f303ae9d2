import { sparkline } from "../chart.js";
import { h } from "../dom.js";
import { capital, count, duration, plural } from "../format.js";
import { card, empty, filterBox, heading, link, liveView, muted, notice, pill, table, tag } from "../parts.js";

const STATUSES = ["ok", "growing", "stopped", "stalled"];
export const TONES = { ok: "good", growing: "warn", stopped: "plain", stalled: "bad" };
export const KINDS = { classic: "Consumer group", consumer: "Consumer group (KIP-848)", share: "Queue", job: "Spark job" };
const JOB_TONES = { running: "good", restarting: "warn", lost: "bad" };

export function statusPills({ status, retention, job }) {
  return h(
    "span.row",
    status ? pill(TONES[status], status === "ok" ? "OK" : capital(status)) : muted("No offsets to show"),
    job && pill(JOB_TONES[job.state] ?? "plain", `Job ${job.state}`),
    retention === "near" && pill("warn", "Near retention"),
    retention === "lost" && pill("bad", "Records lost"),
  );
}

export function clearsIn({ status, records, clears_in }) {
  if (!status || !records) return "–";
  return clears_in === null ? "not clearing" : duration(clears_in);
}

export function groupWarnings({ group, status, retention, records, job }) {
  const name = () => link("groups", group);
  const failure = () => ` last failed ${duration(Math.max(0, Math.round(Date.now() / 1000 - job.failed)))} ago, and has had ${plural(job.restarts, "restart")}`;
  return [
    job?.failed && notice("warn", "The job of ", name(), failure(), job.last_error ? `: ${job.last_error}` : "."),
    retention === "lost" && notice("bad", "Retention deleted records before ", name(), " had read them."),
    retention === "near" && notice("warn", "Retention will soon delete records that ", name(), " has not read."),
    status === "stalled" && notice("bad", name(), ` has members but does not commit, with ${plural(records, "record")} waiting.`),
  ].filter(Boolean);
}

export function worstFirst(groups) {
  return groups.toSorted((a, b) => STATUSES.indexOf(b.status) - STATUSES.indexOf(a.status) || a.group.localeCompare(b.group));
}

export function groupTable(groups, ifEmpty) {
  const trend = ({ history, status }) => sparkline(history.map(([time, lag]) => [time, lag]), status === "ok" ? "accent" : TONES[status]);
  const columns = [
    ["Group", ({ group, kind }) => [link("groups", group), kind === "share" && [" ", tag("queue")]], "name"],
    ["Status", statusPills],
    ["Reads", ({ topics }) => muted(topics.map((topic, index) => [index > 0 && ", ", link("topics", topic)])), "clip"],
    ["Trend", trend],
    ["Lag", ({ records }) => count(records), "number"],
    ["Behind by", ({ seconds }) => duration(seconds), "number"],
    ["Clears in", (group) => (group.clears_in ? clearsIn(group) : muted(clearsIn(group))), "number"],
  ];
  ifEmpty ??= empty("groups", "No groups yet", "Consumer groups, queues and Spark jobs show here once they commit an offset.");
  return table(groups, columns, ifEmpty);
}

export function groupsPage(signal) {
  const filter = filterBox("Filter groups", () => list.redraw());
  const list = liveView(signal, "groups", {}, (groups) => {
    const shown = worstFirst(groups.filter(({ group }) => filter.admits(group)));
    return card(null, groupTable(shown, groups.length ? empty("search", "No group has that in its name") : null));
  });
  return [heading("Groups", "Consumer groups, queues and Spark jobs. The status follows the trend of their lag.", filter), list];
}
