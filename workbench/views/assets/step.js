// What happened in one step: what went in, what came out, what is held back, and the message so far.
import { el } from "./dom.js";
import { drawn, marked } from "./text.js";

const GHOST_LENGTH = 48;
const FINDING_OF_ENDING = { error: "parser-error", finish_reason: "wrong-finish-reason" };

function channelName(channel) {
  const [name, call] = channel.split(":");
  return call === undefined ? name.replace("_content", "").replace("_", " ") : `call ${call} ${name}`;
}

function channelOrder(channel) {
  const [name, call] = channel.split(":");
  if (call !== undefined) return 2 + 2 * call + (name === "arguments");
  return { reasoning_content: 0, content: 1 }[name] ?? 1e9;
}

function orNothing(parts, otherwise = "nothing") {
  return el("pre", {}, parts.length ? parts : el("i", {}, otherwise));
}

export function cell(label, content) {
  return el("div.cell", {}, el("div.label", {}, label), content);
}

function wentIn({ track, step, fresh }) {
  const fed = track.fedAfter(step);
  const before = track.fedAfter(step - 1);
  if (!fresh) return orNothing([]);
  if (fed === before) return orNothing([], "the end of the output");
  const chips = track.chips.filter((chip) => chip.start < fed && chip.end > before);
  const isPart = chips.length === 1 && (chips[0].end > fed || chips[0].start < before);
  const text = drawn(chips.map((chip) => chip.full ?? chip.text).join(""), { breaks: true });
  return orNothing([text, isPart && el("i", {}, " (part of its bytes)")]);
}

function cameOut({ track, step, fresh }) {
  const sent = fresh ? track.steps[step].sent : [];
  return orNothing(
    sent.map(([channel, text]) =>
      el("div", {}, el("span.tag", {}, channelName(channel)), drawn(text, { breaks: true })),
    ),
  );
}

function heldBack({ track, step }) {
  const runs = [];
  for (const { text, chip, isLost } of track.withheld(step)) {
    const last = runs.at(-1);
    const gap = last && last.end < chip.start ? " … " : "";
    if (last?.isLost === isLost) Object.assign(last, { text: last.text + gap + text, end: chip.end });
    else runs.push({ text: gap + text, end: chip.end, isLost });
  }
  const parts = runs.map(({ text, isLost }) => el(isLost ? "mark.lost" : "span", {}, drawn(text, { breaks: true })));
  if (runs.some(({ isLost }) => isLost)) parts.push(el("i", {}, " never comes out"));
  const fed = track.fedAfter(step);
  const begun = track.chips.find((chip) => chip.start < fed && fed < chip.end);
  if (begun?.out > step && !track.findingsOn(begun).length)
    parts.push(el("i", {}, " the first bytes of ", drawn(begun.text)));
  return orNothing(parts);
}

function ghostOf(view, finding) {
  const [channel, start, end] = finding.wanted;
  const lost = [...(view.wanted?.[channel] ?? "")].slice(start, end);
  return lost.length > GHOST_LENGTH ? `${lost.slice(0, GHOST_LENGTH - 8).join("")}…` : lost.join("");
}

/** One channel of a message, marked by the findings that are final. `side` is "got" or "wanted". */
function channelText({ track, step }, message, channel, side) {
  const characters = [...(message?.[channel] ?? "")];
  const marks = [];
  for (const finding of track.findings.filter((found) => found.step <= step)) {
    if (finding[side]?.[0] === channel) {
      const [, start, end] = finding[side];
      const isGap = side === "got" && start === end && finding.wanted;
      marks.push({ start, end, finding, ghost: isGap && ghostOf(track.view, finding) });
    } else if (side === "got" && finding.kind === FINDING_OF_ENDING[channel]) {
      marks.push({ start: 0, end: characters.length, finding });
    }
  }
  return el("pre", {}, marked(characters, marks, true));
}

function messageTable(cursors) {
  const [main] = cursors;
  const { wanted, accepted, capture } = main.track.view;
  const isPaired = cursors.length > 1;
  const hasExpected = Boolean(wanted || accepted);
  const messages = cursors.map(({ track, step }) => track.messageAfter(step));
  const titles = isPaired
    ? cursors.map(({ track }) => track.name)
    : [capture ? "What a client holds" : "Message so far"];
  if (hasExpected) titles.push(main.track.view.is_malformed ? "The model meant" : "Expected");

  // Where the table is narrow its cells stack, and each then needs its column's title.
  const row = (name, cells) =>
    el(
      "tr",
      {},
      el("th", {}, name),
      titles.map((title, at) => el("td", {}, cells[at] && [el("small", {}, title), cells[at]])),
    );
  const channels = Object.keys(Object.assign({}, wanted, ...messages)).sort(
    (a, b) => channelOrder(a) - channelOrder(b),
  );
  const rows = channels.map((channel) => {
    const got = cursors.map((cursor, side) => channelText(cursor, messages[side], channel, "got"));
    return row(channelName(channel), [...got, wanted?.[channel] && channelText(main, wanted, channel, "wanted")]);
  });
  return el(
    "table.message",
    {},
    el(
      "tr.titles",
      {},
      el("th"),
      titles.map((title) => el("th", {}, title)),
    ),
    rows,
    accepted &&
      row("calls", [
        ...cursors.map(() => null),
        el("i", {}, main.track.view.is_malformed ? "Not known. " : "None. ", drawn(accepted)),
      ]),
    isPaired && [row("came out now", cursors.map(cameOut)), row("held back", cursors.map(heldBack))],
  );
}

function traceback({ track, step, fresh }) {
  const raised = fresh && track.steps[step].sent.some(([channel]) => channel === "error");
  return raised && track.trace.traceback && cell("Traceback", el("pre", {}, track.trace.traceback));
}

/** `cursors` has a {track, step, fresh} for each track on show. */
export function stepPanel(cursors) {
  const [main] = cursors;
  const { capture } = main.track.view;
  const flow =
    cursors.length === 1 &&
    el(
      "div.flow",
      {},
      cell(capture ? "Received" : "Fed", wentIn(main)),
      cell("Came out", cameOut(main)),
      !capture && cell("Held back", heldBack(main)),
    );
  return [flow, messageTable(cursors), cursors.map(traceback)];
}
