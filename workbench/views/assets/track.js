// A track is one trace of one engine, as `views/payload.py` sends it. Nothing here touches the page.
import { isLoss } from "./text.js";

const ENDINGS = ["finish_reason", "error"];
export const utf8 = (text) => new TextEncoder().encode(text);

/** A chip is a run of tokens that spells whole characters. `start` and `end` are bytes of the raw output. */
export function chipsOf(view) {
  let start = 0;
  let token = 0;
  return view.chips.map(([text, role, ids, sizes, full]) => {
    const chip = { text, role, ids, sizes, full, start, token, end: start + sizes.reduce((a, b) => a + b) };
    start = chip.end;
    token += ids.length;
    return chip;
  });
}

/** How many of a chip's characters come before this byte of the raw output. */
export function placeIn(chip, byte) {
  const bytes = utf8(chip.text).slice(0, Math.max(byte - chip.start, 0));
  return [...new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes)].length;
}

export class Track {
  constructor(view, trace) {
    this.view = view;
    this.trace = trace;
    this.name = `${view.engine} ${trace.strategy}`;
    this.steps = trace.steps.map(([fed, sent, inside]) => ({ fed, sent, inside }));
    this.findings = trace.findings.map((finding, index) => ({ ...finding, number: index + 1 }));
    this.chips = chipsOf(view);
    let step = 0;
    for (const chip of this.chips) {
      while (step < this.steps.length && this.steps[step].fed < chip.end) step++;
      chip.step = step;
      const outs = trace.out.slice(chip.token, chip.token + chip.ids.length);
      chip.out = Math.max(-1, ...outs.filter((out) => out !== null));
    }
  }

  fedAfter(step) {
    return this.steps[step]?.fed ?? 0;
  }

  /** The findings whose bytes touch a chip. One with no bytes belongs to the chip where it stands. */
  findingsOn(chip) {
    const isLast = chip === this.chips.at(-1);
    return this.findings.filter(({ start, end }) => {
      if (start < end) return start < chip.end && end > chip.start;
      return !this.view.capture && start >= chip.start && (start < chip.end || isLast);
    });
  }

  isHeld(chip, step) {
    return chip.end <= this.fedAfter(step) && chip.out > step;
  }

  /** What has gone in and has not come out, as {text, chip, isLost}. A lost part never will come out. */
  withheld(step) {
    const parts = [];
    for (const chip of this.chips) {
      if (chip.end > this.fedAfter(step)) break;
      const loss = this.findingsOn(chip).find((finding) => isLoss(finding) && finding.start < finding.end);
      if (this.isHeld(chip, step)) {
        parts.push({ text: chip.text, chip, isLost: false });
      } else if (loss) {
        const text = [...chip.text].slice(placeIn(chip, loss.start), placeIn(chip, loss.end)).join("");
        // A call that is lost as a call may still have come out as text.
        const wentElsewhere = chip.out >= 0 && text === chip.text;
        if (!wentElsewhere) parts.push({ text, chip, isLost: true });
      }
    }
    return parts;
  }

  /** What a client holds after a step, by channel. */
  messageAfter(step) {
    const message = {};
    for (const { sent } of this.steps.slice(0, step + 1)) {
      for (const [channel, text] of sent) {
        message[channel] = ENDINGS.includes(channel) ? text : (message[channel] ?? "") + text;
      }
    }
    return message;
  }

  /** The latest finding that is final by this step, or else the first to come. A harmful one goes before a soft one. */
  findingAt(step) {
    const past = this.findings.filter((finding) => finding.step <= step);
    const isMistake = ({ kind }) => kind === "off-format"; // which matters less here than what came of it
    if (past.length)
      return past.toSorted((a, b) => b.step - a.step || a.soft - b.soft || isMistake(a) - isMistake(b))[0];
    return this.findings.toSorted((a, b) => a.soft - b.soft || a.step - b.step)[0];
  }
}

/**
 * Every moment at which one of the tracks takes a step. Bytes fed are the clock that they share.
 * A moment has each track's step, which is -1 before its first, and whether that step is `fresh`.
 */
export function timeline(tracks) {
  const taken = new Map();
  tracks.forEach(({ steps, view }, side) => {
    steps.forEach(({ fed }, step) => {
      const feedsNothing = step === 0 || fed === steps[step - 1].fed;
      const time = step === steps.length - 1 && feedsNothing && !view.capture ? Infinity : fed;
      if (!taken.has(time)) taken.set(time, []);
      taken.get(time)[side] = step;
    });
  });
  let latest = tracks.map(() => -1);
  return [...taken.keys()]
    .sort((a, b) => a - b)
    .map((time) => {
      const now = taken.get(time);
      latest = latest.map((step, side) => now[side] ?? step);
      return { time, steps: latest, fresh: tracks.map((_, side) => now[side] !== undefined) };
    });
}
