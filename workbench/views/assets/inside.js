// What a Python parser did in one step, where the replay recorded it.
import { el } from "./dom.js";
import { cell } from "./step.js";
import { drawn } from "./text.js";

function sourceLine([file, line, source, name], look = "") {
  const place = el("span.where", { title: `${name ?? ""} in ${file}` }, `${file.split("/").pop()}:${line} `);
  return el(`div.${look}`, {}, place, source.trim());
}

function listing(rows) {
  return el("pre", {}, rows.length ? rows : el("i", {}, "none"));
}

/** The faulty step against the nearest replay that passes, which `runs/coverage_diff.py` finds. */
function coverageDiffPart(diff, isHere, choose) {
  if (!isHere) {
    const show = el("button.link", { onclick: () => choose(diff.strategy, diff.step) }, "Go there");
    return el("p.note", {}, `The fault arises at step ${diff.step} of ${diff.strategy}. `, show);
  }
  if (!diff.passing) return el("p.note", {}, "No similar replay passes, so there is none to compare with.");
  const groups = [
    ["Lines that only this replay runs", diff.only_here],
    ["Lines that only the passing replay runs", diff.only_there],
  ].filter(([, lines]) => lines.length);
  const verdict = groups.length ? "" : " It runs the same lines, so a value makes the difference.";
  return el(
    "div.coverage-diff",
    {},
    el("p.note", {}, "Compared with ", drawn(diff.passing), `, which passes.${verdict}`),
    groups.map(([label, lines]) => cell(label, listing(lines.map((line) => sourceLine(line))))),
  );
}

function stepPart(track, step, inside) {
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

export function insidePanel({ track, step, fresh }, diff, choose) {
  const inside = fresh && track.steps[step].inside;
  const isHere = diff?.strategy === track.trace.strategy && diff.step === step;
  return [
    diff?.engine === track.view.engine && coverageDiffPart(diff, isHere, choose),
    inside ? stepPart(track, step, inside) : el("p.note", {}, "The parser did not run in this step."),
  ];
}
