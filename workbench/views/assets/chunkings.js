// All chunkings of a case at once: one row each under the same tokens, with its cuts and its damage.
import { el, verdictBadge } from "./dom.js";
import { describeChip, numberOf } from "./lane.js";
import { drawn, markClass } from "./text.js";
import { Track } from "./track.js";

const MOST_COLUMNS = 240;
const DAMAGE_SIGNS = { lost: "✕", leaked: "≈", wrong: "!" };

/** The tokens around `focus`, where a long output has more than a table can hold. */
function columnsAround(focus, count) {
  const first = Math.max(0, Math.min(focus - MOST_COLUMNS / 2, count - MOST_COLUMNS));
  return [first, Math.min(first + MOST_COLUMNS, count)];
}

function tokenCell(track, chip, cuts, choose) {
  const finding = track.findingsOn(chip).toSorted((a, b) => a.soft - b.soft)[0];
  const look = finding ? markClass(finding) : "";
  const node = el("td", { onclick: () => choose(track.trace.strategy, chip.step) });
  node.append(el(`span.${look}.${finding?.soft ? "soft" : ""}`, {}, DAMAGE_SIGNS[look]));
  node.title = finding ? finding.message : `${track.trace.strategy}, step ${chip.step}`;
  node.classList.toggle("opens", chip.start === 0 || cuts.has(chip.start));
  node.classList.toggle("closes", cuts.has(chip.end));
  for (let byte = chip.start + 1; byte < chip.end; byte++) {
    if (cuts.has(byte)) node.classList.add("split");
  }
  return node;
}

export class Chunkings {
  /** `choose(strategy, step)` steps that row. With no step, it goes to the row's first fault. */
  constructor(shown, step, choose) {
    this.shown = shown;
    const focus = shown.chips.findIndex((chip) => chip.step >= step);
    [this.first, this.last] = columnsAround(focus < 0 ? shown.chips.length : focus, shown.chips.length);
    const header = shown.chips
      .slice(this.first, this.last)
      .map((chip) =>
        el(
          `th.${chip.role}`,
          { title: describeChip(chip) },
          el("small", {}, numberOf(shown.view, chip)),
          drawn(chip.text),
        ),
      );
    const rows = shown.view.traces.map((trace) => this.row(new Track(shown.view, trace), choose));
    const table = el("table", {}, el("tr", {}, el("th.lead", {}, "A bar is one delta"), header), rows);
    const isPart = this.last - this.first < shown.chips.length;
    this.box = el("div.chunkings", {}, table);
    this.node = [this.box, isPart && el("p.note", {}, `These are the ${MOST_COLUMNS} tokens around the cursor.`)];
  }

  row(track, choose) {
    const { strategy, verdict, counts } = track.trace;
    const cuts = new Set(track.steps.map(({ fed }) => fed));
    const cells = track.chips.slice(this.first, this.last).map((chip) => tokenCell(track, chip, cuts, choose));
    const badge = counts ? verdictBadge(verdict) : el("i", {}, "does not count");
    const name = el("button", { title: strategy, onclick: () => choose(strategy) }, el("code", {}, strategy), badge);
    const isShown = track.trace === this.shown.trace;
    if (isShown) this.cells = cells;
    return el(`tr.${isShown ? "chosen" : ""}`, {}, el("th.lead", {}, name), cells);
  }

  covers(step) {
    const { chips } = this.shown;
    return (
      (this.first === 0 || chips[this.first].step <= step) &&
      (this.last === chips.length || chips[this.last].step > step)
    );
  }

  show(step) {
    const chips = this.shown.chips.slice(this.first, this.last);
    this.cells.forEach((node, at) => {
      node.classList.toggle("now", chips[at].step === step);
    });
    const now = this.cells.filter((node) => node.matches(".now"));
    const focus = now.find((node) => node.textContent) ?? now[0] ?? this.cells.at(-1);
    if (!focus) return;
    const names = this.box.querySelector(".lead").offsetWidth;
    const left = focus.offsetLeft - this.box.scrollLeft;
    if (left < names || left + focus.offsetWidth > this.box.clientWidth) {
      this.box.scrollLeft = focus.offsetLeft - (names + this.box.clientWidth - focus.offsetWidth) / 2;
    }
  }
}
