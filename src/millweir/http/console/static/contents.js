// A record's key, value and headers: `{ size, text }`, `{ size, base64 }`, or null.
// Text that was decoded by a registered schema has its id too, as `schema`.

import { h } from "./dom.js";
import { bytes, moment, visible } from "./format.js";
import { muted, tag } from "./parts.js";

const LINE_CHARACTERS = 300;
const DEEPEST_INDENT = 20;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;

/** The text, with `search` marked. */
function marked(text, search) {
  text = visible(text);
  if (!search) return text;
  const pattern = new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 ? h("mark", part) : part));
}

function isJson(text) {
  try {
    return /^\s*[{[]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/** Lays out JSON's own tokens. Parsing and printing it would round long numbers. */
function indented(text, search) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return [...text.matchAll(JSON_TOKEN)].map(([token, colon]) => {
    if (token === "{" || token === "[") return depth++, token + newLine();
    if (token === "}" || token === "]") return depth--, newLine() + token;
    if (token === ",") return token + newLine();
    const kind = colon ? "key" : token[0] === '"' ? "text" : "word";
    return [h(`span.json-${kind}`, marked(token, search)), colon && " "];
  });
}

function hex(base64, most) {
  const digits = [...atob(base64).slice(0, most)].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));
  return digits.join(" ");
}

function schemaTag(part) {
  return part?.schema !== undefined && [tag(`schema ${part.schema}`), " "];
}

/** On one line, from a little before the first match. */
export function brief(part, search = "") {
  if (part === null) return muted("null");
  if (part.base64 !== undefined) return [tag("binary"), " ", muted(hex(part.base64, 48))];
  if (!part.size) return muted("empty");
  const match = search ? part.text.toLowerCase().indexOf(search.toLowerCase()) : 0;
  const start = match > 60 ? match - 30 : 0;
  return [schemaTag(part), start > 0 && "…", marked(part.text.slice(start, start + LINE_CHARACTERS), search)];
}

function whole(part, search) {
  if (!part?.size) return h("pre", brief(part));
  const cut = part.is_cut && h("p.muted", `The start of ${bytes(part.size)}; millweir consume${part.schema ? " --decode" : ""} prints it all.`);
  if (part.base64 !== undefined) return [h("pre", hex(part.base64)), cut];
  return [h("pre", isJson(part.text) ? indented(part.text, search) : marked(part.text, search)), cut];
}

export function details(record, search) {
  const entry = (name, content) => [h("dt", name), h("dd", content)];
  return h(
    "dl.parts",
    entry("Timestamp", h("pre", moment(record.timestamp), muted(`  ${record.timestamp}`))),
    entry(["Key ", schemaTag(record.key)], whole(record.key, search)),
    entry(["Value ", schemaTag(record.value)], whole(record.value, search)),
    record.headers.map(([name, value]) => entry([tag("header"), " ", marked(name, search)], whole(value, search))),
  );
}
