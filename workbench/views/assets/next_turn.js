// The next prompt under the last prompt and the output, lined up at the first byte that differs.
import { el } from "./dom.js";
import { cell } from "./step.js";
import { drawn } from "./text.js";

/** The engines on show that have a next turn. Two chunkings of one engine share theirs. */
export function withNextTurn(cursors) {
  return [...new Set(cursors.map(({ track }) => track.view))].filter((view) => view.next_turn);
}

export function nextTurnPanel(cursors) {
  const label = (view) => cursors.length > 1 && el("div.label", {}, view.engine);
  return withNextTurn(cursors).flatMap((view) => [label(view), ...linedUp(view.next_turn)]);
}

function linedUp({ message, shared, was, now, state }) {
  const text = (rest, style) =>
    el("pre", {}, drawn(shared, { breaks: true }), rest && el(style, {}, drawn(rest, { breaks: true })));
  const isKept = state === "kept";
  const unsaved = "A run keeps no prompt. Replay this case to see both.";
  return [
    el("p", {}, drawn(message)),
    el(
      "div.flow.turns",
      {},
      cell(now === null ? "The output" : "The last prompt and the output", text(was, "mark.lost")),
      cell("The next prompt", now === null ? el("p.note", {}, unsaved) : text(now, isKept ? "i" : "mark.wrong")),
    ),
  ];
}
