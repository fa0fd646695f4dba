// Untrusted text made visible, with its faults marked. `views/text.py` draws the same glyphs.
import { el } from "./dom.js";

const GLYPHS = { " ": "·", "\n": "↵", "\t": "⇥", "\x7f": "␡" };
// A single space between two words needs no drawing. Every other kind does, as does one alone in quotes.
const UNSEEN = /((?<!\S) | (?!\S)|(?<=") (?=")|(?![ \u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Z}])/u;

function glyph(char) {
  const code = char.codePointAt(0);
  if (GLYPHS[char]) return GLYPHS[char];
  if (code < 32) return String.fromCharCode(0x2400 + code);
  return `‹U+${code.toString(16).toUpperCase().padStart(4, "0")}›`;
}

/** With `breaks`, a newline is drawn and also kept. A space at an edge is plain if a word is `before` or `after`. */
export function drawn(text, { breaks = false, before = false, after = false } = {}) {
  const parts = `${before ? "x" : ""}${text}${after ? "x" : ""}`.split(UNSEEN);
  if (before) parts[0] = parts[0].slice(1);
  if (after) parts.push(parts.pop().slice(0, -1));
  return parts.map((part, index) =>
    index % 2 === 0 ? part : el("span.ws", {}, glyph(part), breaks && part === "\n" && "\n"),
  );
}

export function isLoss(finding) {
  return /^dropped|^missing/.test(finding.kind);
}

/** Whether it is in the output itself, and so none of the engine's doing. */
export function isMistake(finding) {
  return ["off-format", "ambiguous"].includes(finding.kind);
}

export function markClass(finding) {
  if (isMistake(finding)) return "mistake";
  if (isLoss(finding)) return "lost";
  return finding.kind === "leaked-marker" ? "leaked" : "wrong";
}

export function numberBadge(finding) {
  const look = isMistake(finding) ? "mistake" : finding.soft ? "soft" : "";
  return el(`sup.badge.${look}`, { title: finding.message }, finding.number);
}

/** `characters` with `marks`, each {start, end, finding}. The narrowest wins, and an empty one shows its `ghost`. */
export function marked(characters, marks, breaks) {
  const inside = marks.flatMap(({ start, end }) => [start, end]).filter((at) => at > 0 && at < characters.length);
  const edges = [...new Set([0, ...inside, characters.length])].sort((a, b) => a - b);
  const narrowFirst = marks.toSorted((a, b) => a.end - a.start - (b.end - b.start));
  const isWord = (at) => /\S/.test(characters[at] ?? "");
  return edges.map((at, index) => {
    const next = edges[index + 1] ?? at;
    const text = characters.slice(at, next).join("");
    const closing = marks.filter(({ start, end }) => end === at && (at > 0 || start === end));
    const badges = closing.map(({ ghost, finding }) => [
      ghost && el("mark.lost.ghost", { title: "This never came out" }, drawn(ghost)),
      numberBadge(finding),
    ]);
    const over = narrowFirst.find(({ start, end }) => start <= at && at < end);
    if (!text || !over) return [badges, drawn(text, { breaks, before: isWord(at - 1), after: isWord(next) })];
    return [badges, el(`mark.${markClass(over.finding)}`, { title: over.finding.message }, drawn(text, { breaks }))];
  });
}
