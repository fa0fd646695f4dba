// The top of the stepper for one track: its tokens, and the finding at hand in one sentence.
import { el, fill, verdictBadge } from "./dom.js";
import { drawn, marked, numberBadge } from "./text.js";
import { placeIn, utf8 } from "./track.js";

function whereIs(track, finding) {
  if (finding.token === null) return "";
  if (track.view.capture) return `chunk ${finding.token}`;
  if (track.steps.length < 2) return `token ${finding.token}`;
  return `token ${finding.token}, final at step ${finding.step}`;
}

export function findingLine(track, finding, seek) {
  return el(
    "button.finding",
    { title: finding.message, onclick: () => seek(track, finding.step) },
    numberBadge(finding),
    " ",
    el("b", {}, finding.kind === "off-format" ? "the model's mistake" : finding.kind),
    " ",
    el("span.says", {}, drawn(finding.message)),
    " ",
    el("span.where", {}, whereIs(track, finding)),
  );
}

export function describeChip(chip) {
  const hex = [...utf8(chip.text)].map((byte) => byte.toString(16).padStart(2, "0"));
  const lines = chip.ids.map((id, index) => {
    const bytes = hex.splice(0, chip.sizes[index]).join(" ");
    return `token ${chip.token + index} · id ${id ?? "unknown"} · bytes ${bytes}`;
  });
  return lines.join("\n");
}

/** As findings cite it. A capture's chunks count from 1. */
export function numberOf(view, { token, ids }) {
  if (view.capture) return token + 1;
  return ids.length > 1 ? `${token}–${token + ids.length - 1}` : token;
}

function chipText(track, chip) {
  const characters = [...chip.text];
  const place = (byte) => {
    if (track.view.capture) return byte > chip.start ? characters.length : 0;
    if (byte < chip.start) return -1;
    return byte > chip.end ? Infinity : placeIn(chip, byte);
  };
  const marks = track
    .findingsOn(chip)
    .map((found) => ({ start: place(found.start), end: place(found.end), finding: found }));
  return marked(characters, marks, false);
}

export class Lane {
  /** `cutting` has the `cuts` and a function to `toggle` one, where the reader may cut the stream. */
  constructor(track, { seek, cutting, isPaired, problem }) {
    Object.assign(this, { track, seek, problem });
    this.strip = this.tokenStrip(cutting);
    this.sentence = el("div.sentence", { ariaLive: "polite" });
    this.counter = el("span.where");
    const verdict = track.trace.verdict ?? track.view.verdict;
    const heading = isPaired && el("div.heading", {}, el("b", {}, track.name), verdictBadge(verdict), this.counter);
    this.node = el("div.lane", {}, heading, track.chips.length > 0 && this.strip, this.sentence);
  }

  tokenStrip(cutting) {
    const { track, seek } = this;
    const strip = el("div.strip");
    const isFed = (chip) => chip.step < track.steps.length;
    const isJoined = track.chips.some((chip, index) => isFed(chip) && chip.step === track.chips[index - 1]?.step);
    this.groups = [];
    this.nodes = track.chips.map((chip) => {
      this.groups[chip.step] ??= strip.appendChild(el(isJoined && isFed(chip) ? "span.chunk" : "span"));
      const group = this.groups[chip.step];
      if (cutting && chip.token > 0) {
        const title = `Cut or join before token ${chip.token}`;
        const look = cutting.cuts.includes(chip.token) ? "cut" : "";
        group.append(el(`button.gap.${look}`, { title, ariaLabel: title, onclick: () => cutting.toggle(chip.token) }));
      }
      const node = el(`span.chip.${chip.role}`, { onclick: () => seek(track, chip.step) }, chipText(track, chip));
      node.dataset.number = numberOf(track.view, chip);
      node.onmouseenter = () => {
        node.title = track.view.capture ? `chunk ${chip.token + 1}` : describeChip(chip);
      };
      group.append(node);
      return node;
    });
    this.end = el("span.chip.end", { onclick: () => seek(track, track.steps.length - 1) }, "end");
    if (track.steps.length > 1 && !track.view.capture) strip.append(this.end);
    return strip;
  }

  /** `fresh` is false where the cursor is between two of this track's steps. */
  show(step, fresh) {
    const { track } = this;
    fill(this.sentence, this.sentenceAt(step));
    if (!track.steps.length) return this.reveal(this.strip.querySelector(".chip:has(mark, .badge)"));
    this.counter.textContent = step < 0 ? "not yet begun" : `step ${step} of ${track.steps.length - 1}`;
    const fed = track.fedAfter(step);
    const before = fresh ? track.fedAfter(step - 1) : fed;
    let latest = null;
    track.chips.forEach((chip, index) => {
      const node = this.nodes[index];
      let state = track.isHeld(chip, step) ? "held" : "done";
      if (chip.start >= fed) state = "ahead";
      else if (chip.end > before && fed > before) state = "now";
      if (state !== "ahead") latest = node;
      if (node.dataset.state !== state) node.dataset.state = state;
    });
    this.groups.forEach((group, own) => {
      group.classList.toggle("now", fresh && own === step);
    });
    const isAtEnd = fresh && step > 0 && fed === before;
    this.end.dataset.state = isAtEnd ? "now" : "ahead";
    // A delta of many tokens may not fit, and then its fault matters more than its end.
    const faulty = fresh && this.groups[step]?.querySelector(".chip:has(mark)");
    this.reveal(faulty || (isAtEnd ? this.end : latest));
  }

  reveal(node) {
    const { strip } = this;
    if (!node) return;
    const top = node.offsetTop - strip.scrollTop;
    if (top < 0 || top + node.offsetHeight > strip.clientHeight) {
      strip.scrollTop = node.offsetTop + node.offsetHeight / 2 - strip.clientHeight / 2;
    }
  }

  sentenceAt(step) {
    const { view, trace, steps } = this.track;
    const finding = this.track.findingAt(step);
    const problem = this.problem && el("p.problem", {}, drawn(this.problem));
    if (finding && !(problem && finding.soft)) {
      const line = findingLine(this.track, finding, this.seek);
      line.classList.toggle("current", finding.step === step || !steps.length);
      line.classList.toggle("ahead", finding.step > step && steps.length > 0);
      return line;
    }
    if (problem) return problem;
    if (!steps.length) return el("p", {}, drawn(view.reason ?? "There is no response to step through."));
    if (view.status !== "fail" || !trace.counts) return el("p.clean", {}, "✓ No fault in this response.");
    const faulty = view.traces.filter((other) => other.counts && other.findings.some(({ soft }) => !soft));
    const why = faulty.length
      ? `It fails with ${faulty.map(({ strategy }) => strategy).join(", ")}.`
      : view.spec_failure;
    return el("p", {}, "No fault with this chunking. ", el("span.note", {}, drawn(why ?? "")));
  }
}
