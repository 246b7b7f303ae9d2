import { h } from "../dom.js";
import { bytes, capital, count, duration } from "../format.js";
import { card, empty, heading, liveView, muted, pill, table, tag } from "../parts.js";

const TONES = { running: "good", starting: "accent", restarting: "warn", stopped: "plain", lost: "bad", paused: "accent", removing: "warn" };
const SLOT_TONES = { high: "bad", lost: "bad", unwatched: "warn" };

function lag({ slot }) {
  if (slot?.lag_bytes == null) return muted(bytes(null));
  return `${bytes(slot.lag_bytes)}, ${duration(Math.round(slot.lag_seconds))}`;
}

function held({ slot, slot_alert: alert }) {
  const size = slot?.retained_bytes == null ? null : bytes(slot.retained_bytes);
  if (!SLOT_TONES[alert]) return size ?? muted(bytes(null));
  return pill(SLOT_TONES[alert], size ? `${capital(alert)}: ${size}` : capital(alert));
}

const COLUMNS = [
  ["Connector", ({ name }) => name, "name"],
  ["Type", ({ kind }) => tag(kind)],
  ["State", ({ state }) => pill(TONES[state], capital(state))],
  ["Records", ({ records }) => count(records), "number"],
  ["Lag", lag, "number"],
  ["Log held", held, "number"],
  ["Dead letters", ({ dead_letters: n }) => (n ? pill("warn", count(n)) : muted("0")), "number"],
  ["Restarts", ({ restarts }) => count(restarts), "number"],
  ["Host", ({ host }) => muted(host), "clip"],
  ["Last heard", ({ updated }) => muted(`${duration(Math.max(0, Math.round(Date.now() / 1000 - updated)))} ago`), "number"],
  ["Detail", ({ detail }) => detail, "wrap"],
];

export function connectorsPage(signal) {
  const none = () => empty("connectors", "No connectors yet", "Those that you start with ", h("code", "millweir connector"), " report here.");
  const list = liveView(signal, "connectors", {}, (connectors) => card(null, table(connectors, COLUMNS, none())));
  return [heading("Connectors", "What moves records between topics and other systems."), list];
}
