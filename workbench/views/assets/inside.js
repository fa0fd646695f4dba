// What a Python parser did in one step, where the replay recorded it.
import { el } from "./dom.js";
import { cell } from "./step.js";
import { drawn } from "./text.js";

function sourceLine([file, line, source], look = "") {
  return el(`div.${look}`, {}, el("span.where", { title: file }, `${file.split("/").pop()}:${line} `), source);
}

function listing(rows) {
  return el("pre", {}, rows.length ? rows : el("i", {}, "none"));
}

export function insidePanel({ track, step, fresh }) {
  const inside = fresh && track.steps[step].inside;
  if (!inside) return el("p.note", {}, "The parser did not run in this step.");
  const fields = Object.entries(inside.fields ?? {}).map(([name, [before, after]]) =>
    el(
      "div",
      {},
      el("b", {}, drawn(name)),
      "  ",
      drawn(String(before)),
      el("span.arrow", {}, " → "),
      drawn(String(after)),
    ),
  );
  const placeOf = ([file, line]) => `${file}:${line}`;
  const earlier = new Set(track.steps.slice(0, step).flatMap((past) => (past.inside?.lines ?? []).map(placeOf)));
  const lines = (inside.lines ?? []).map((line) =>
    sourceLine(line, step > 0 && !earlier.has(placeOf(line)) ? "first" : ""),
  );
  return el(
    "div.flow.inside",
    {},
    cell("Parser fields that changed", listing(fields)),
    cell("Lines that ran (marked: for the first time)", listing(lines)),
  );
}
