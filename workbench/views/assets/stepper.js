// The stepper: the controls and the tokens on top, where they stay in view, and the details in tabs below.
import { el, fill, select, takeKeys, verdictBadge } from "./dom.js";
import { Lane } from "./lane.js";
import { Notice } from "./notice.js";
import { Panels } from "./panels.js";
import { drawn } from "./text.js";
import { Track, timeline } from "./track.js";

const PLAY_MS = 280;
const FEW_TRACES = 6;
const PLAIN_CHUNKINGS = ["token", "one", "nonstream"];
const NO_TRACE = { strategy: "", steps: [], findings: [], out: [], counts: true };
const CHOICES = ["data", "engine", "strategy", "beside", "cuts"];

function traceOf(view, strategy) {
  const named = (name) => view.traces.find((trace) => trace.strategy === name);
  return named(strategy) ?? named(view.opens) ?? view.traces[0] ?? NO_TRACE;
}

function signOf({ findings }) {
  if (findings.some(({ soft }) => !soft)) return "✗";
  return findings.length ? "≈" : "✓";
}

/**
 * Of `others`, each [key, view, trace], those worth comparing with: the workbench's own parser, this build's plainest
 * chunkings, and one trace of each other engine and of each other version of this one. Python can name any.
 */
function worthComparing(others, view, trace) {
  if (others.length <= FEW_TRACES) return [...others];
  const [name, api] = view.build;
  const chosen = new Map();
  for (const other of others) {
    const [key, each, { strategy }] = other;
    const offer = (slot) => chosen.has(slot) || chosen.set(slot, other);
    const isAlike = each.traces.some((it) => it.strategy === trace.strategy && it.steps.length);
    if (each === view) {
      if ([...PLAIN_CHUNKINGS, view.opens].includes(strategy)) offer(key);
    } else if (strategy === (isAlike ? trace.strategy : each.opens)) {
      if (each.build[0] !== name) offer(each.build[0]);
      else if (each.build[1] === api) offer(each.engine);
    }
  }
  const nearness = ([, each]) => (each.engine === "reference" ? 3 : (each === view) + (each.build[0] === name));
  return [...chosen.values()].sort((a, b) => nearness(b) - nearness(a));
}

export class Stepper {
  constructor(root, state) {
    Object.assign(this, { root, state, tracks: [], moments: [], at: 0 });
    this.seek = (track, step) => this.go(this.momentOf(track, step));
    this.head = el("div.head");
    this.notes = el("div.notes");
    this.notice = new Notice(state, "Stepping still works. To sweep, shrink or save, run the cell again.");
    this.panels = new Panels(state, this.notice.node, {
      seek: this.seek,
      choose: (strategy, step = -1) => state.set({ strategy, step }),
    });
    root.classList.add("wb-stepper");
    root.tabIndex = 0;
    this.small = el("div.small-print");
    fill(root, this.head, this.notes, this.panels.node, this.small);
    this.listen();
  }

  listen() {
    const { root } = this;
    takeKeys(root, {
      ArrowLeft: () => this.go(this.at - 1),
      ArrowRight: () => this.go(this.at + 1),
      Home: () => this.go(0),
      End: () => this.go(Infinity),
      " ": () => this.togglePlay(),
      f: () => this.goToNext(this.faultMoments()),
      o: () => this.goToNext(this.outputMoments()),
    });
    // A clicked button would keep the focus, and Space would then press it again.
    root.addEventListener("click", (event) => {
      const isInField = event.target.closest("select, input:not([type=range]), label");
      if (event.detail > 0 && !isInField) root.focus({ preventScroll: true });
    });
  }

  update() {
    const { state, root } = this;
    const hadFocus = root.contains(document.activeElement);
    const choices = CHOICES.map((name) => state.get(name));
    const isNew = choices.some((choice, index) => choice !== this.choices?.[index]);
    this.choices = choices;
    root.hidden = !state.get("data").views?.length;
    if (root.hidden) return this.stop();
    root.classList.toggle("stale", Boolean(state.get("stale")));
    if (isNew) this.build();

    // `step` counts the steps of the first track. Beside another, several moments may share one.
    const step = state.get("step") ?? -1;
    if (step < 0) return this.go(this.firstFault());
    if (isNew || this.stepAt(this.at) !== step) this.at = this.momentOf(this.tracks[0], step);
    this.show();
    if (hadFocus && !root.contains(document.activeElement)) root.focus({ preventScroll: true });
  }

  build() {
    const { state } = this;
    const { views, reference, problem, cuttable } = state.get("data");
    const view = views.find(({ engine }) => engine === state.get("engine")) ?? views[0];
    const trace = traceOf(view, state.get("strategy"));
    const others = (reference ? [...views, reference] : views).flatMap((each) =>
      each.traces
        .filter((it) => it.steps.length && it !== trace)
        .map((it) => [`${each.engine} ${it.strategy}`, each, it]),
    );
    const other = others.find(([key]) => key === state.get("beside"));
    const besides = view.capture ? [] : worthComparing(others, view, trace);
    if (other && !besides.includes(other)) besides.push(other);
    this.stop();
    this.tracks = [new Track(view, trace)];
    if (other) this.tracks.push(new Track(other[1], other[2]));
    this.moments = timeline(this.tracks);
    this.lanes = this.tracks.map((track, side) => {
      const cutting = cuttable && side === 0 && state.isLive() && this.cutting();
      return new Lane(track, { seek: this.seek, cutting, isPaired: Boolean(other), problem: side === 0 && problem });
    });
    this.root.classList.toggle("paired", Boolean(other));
    fill(
      this.head,
      this.titleBar(besides),
      this.controls(),
      this.lanes.map(({ node }) => node),
    );
    fill(this.notes, this.footing());
    const spec =
      !other && !view.capture && !view.is_malformed && `CanIToolCall spec: ${view.status.replace("_", " ")}.`;
    const lines = [spec && `${spec} ${view.spec_failure ?? ""}`.trim(), view.parser].filter(Boolean);
    fill(
      this.small,
      lines.map((line) => el("p", {}, drawn(line))),
    );
  }

  cutting() {
    const cuts = this.state.get("cuts");
    const toggle = (token) => {
      const toggled = cuts.includes(token) ? cuts.filter((cut) => cut !== token) : [...cuts, token];
      this.state.set({ cuts: toggled.sort((a, b) => a - b) });
    };
    return { cuts, toggle };
  }

  titleBar(others) {
    const { state } = this;
    const { title, views, problem } = state.get("data");
    const [{ view, trace }, other] = this.tracks;
    const choose = (values) => {
      state.set({ ...values, step: -1 });
      this.root.focus({ preventScroll: true });
    };
    const chooseEngine = (engine) => {
      const chosen = views.find((each) => each.engine === engine);
      choose({ engine, strategy: traceOf(chosen).strategy });
    };
    const engines = views.map((each) => [
      each.engine,
      `${each.engine} (${(each.verdict ?? each.status).replace("_", " ")})`,
    ]);
    const strategies = view.traces.map((each) => [each.strategy, `${signOf(each)} ${each.strategy}`]);
    const besides = [["", "nothing"], ...others.map(([key, , each]) => [key, `${signOf(each)} ${key}`])];
    const verdict = view.verdict ?? view.status;
    const isExcused = problem && ["pass", "soft_pass"].includes(verdict);
    const badge = isExcused
      ? el("span.status.unsupported", {}, view.capture ? "stream is sound" : "message passes")
      : verdictBadge(verdict, view.meaning);
    return el(
      "div.bar.top",
      {},
      el(
        "div.subject",
        {},
        badge,
        view.is_unconfirmed && el("span.unconfirmed", {}, " unconfirmed"),
        " ",
        el("span.title", {}, drawn(title)),
        views.length === 1 && el("span.where", {}, " on ", drawn(view.engine)),
      ),
      el(
        "div.choices",
        {},
        views.length > 1 && select(view.capture ? "Capture" : "Engine", engines, view.engine, chooseEngine),
        strategies.length > 1 && select("Chunking", strategies, trace.strategy, (strategy) => choose({ strategy })),
        others.length > 0 && select("Beside", besides, other?.name ?? "", (beside) => choose({ beside })),
      ),
    );
  }

  controls() {
    const last = this.moments.length - 1;
    const faults = this.faultMoments();
    const button = (text, title, onclick, disabled = false) => el("button.plain", { title, onclick, disabled }, text);
    const ticks = faults.map((at) => {
      const style = `left:${(100 * at) / Math.max(last, 1)}%`;
      return el("span.tick", { style, title: "A fault", onclick: () => this.go(at) }, "▼");
    });
    this.slider = el("input", { type: "range", min: 0, max: last, ariaLabel: "Step" });
    this.slider.oninput = () => this.go(Number(this.slider.value));
    this.playButton = button("Play", "Play (space)", () => this.togglePlay());
    this.counter = el("span.counter");
    return el(
      "div.bar.controls",
      { hidden: this.tracks[0].view.traces.every(({ steps }) => steps.length < 2) && last < 1 },
      button("◀", "Back (←)", () => this.go(this.at - 1)),
      button("▶", "Forward (→)", () => this.go(this.at + 1)),
      this.playButton,
      button("Next output", "Next output (o)", () => this.goToNext(this.outputMoments())),
      button("Next fault", "Next fault (f)", () => this.goToNext(faults), !faults.length),
      el("span.track", {}, el("span.ticks", {}, ticks), this.slider),
      this.counter,
    );
  }

  /** What the reader must know before believing the result. */
  footing() {
    const notes = this.tracks.flatMap(({ view, trace }) => [
      ...(view.notes ?? []),
      view.note,
      trace.untraced && "This result has no trace, so it has one step.",
      !trace.counts && "The engine never streams like this, so this chunking does not count.",
    ]);
    return [...new Set(notes.filter(Boolean))].map((note) => el("p", {}, drawn(note)));
  }

  show() {
    const moment = this.moments[this.at] ?? { steps: [-1, -1], fresh: [false, false] };
    const cursors = this.tracks.map((track, side) => ({ track, step: moment.steps[side], fresh: moment.fresh[side] }));
    this.slider.value = this.at;
    this.counter.textContent = this.position(moment);
    this.lanes.forEach((lane, side) => {
      lane.show(cursors[side].step, cursors[side].fresh);
    });
    this.panels.show(cursors);
    this.notice.show();
  }

  position({ time }) {
    const [{ view, chips }, other] = this.tracks;
    if (view.capture) return `chunk ${this.at + 1} of ${this.moments.length}`;
    if (!other) return `step ${this.at} of ${this.moments.length - 1}`;
    // Two tracks number their steps differently, so each has its own counter, and this is the token that they share.
    const chip = chips.find(({ end }) => end >= time);
    return chip ? `token ${chip.token + chip.ids.length - 1}` : "the end";
  }

  stepAt(at) {
    return Math.max(this.moments[at]?.steps[0] ?? 0, 0);
  }

  momentOf(track, step) {
    const side = this.tracks.indexOf(track);
    const at = this.moments.findIndex(({ steps }) => steps[side] >= step);
    return at < 0 ? Math.max(this.moments.length - 1, 0) : at;
  }

  faults() {
    return this.tracks.flatMap((track) =>
      track.findings.map(({ soft, step }) => ({ soft, at: this.momentOf(track, step) })),
    );
  }

  faultMoments() {
    return [...new Set(this.faults().map(({ at }) => at))].sort((a, b) => a - b);
  }

  firstFault() {
    return this.faults().sort((a, b) => a.soft - b.soft || a.at - b.at)[0]?.at ?? Infinity;
  }

  outputMoments() {
    const sends = ({ steps, fresh }) =>
      this.tracks.some((track, side) => fresh[side] && track.steps[steps[side]].sent.length);
    return this.moments.flatMap((moment, at) => (sends(moment) ? [at] : []));
  }

  go(at) {
    this.at = Math.max(0, Math.min(at, this.moments.length - 1));
    this.state.set({ step: this.stepAt(this.at) });
  }

  goToNext(places) {
    if (places.length) this.go(places.find((at) => at > this.at) ?? places[0]);
  }

  togglePlay() {
    if (this.timer) return this.stop();
    const isAtEnd = () => this.at >= this.moments.length - 1;
    if (isAtEnd()) this.go(0);
    this.playButton.textContent = "Pause";
    this.timer = setInterval(() => (isAtEnd() ? this.stop() : this.go(this.at + 1)), PLAY_MS);
  }

  stop() {
    clearInterval(this.timer);
    this.timer = null;
    if (this.playButton) this.playButton.textContent = "Play";
  }
}
