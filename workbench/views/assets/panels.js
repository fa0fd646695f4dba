// The lower half of the stepper: its tabs, and the buttons that lead from a case to a bug report.
import { Chunkings } from "./chunkings.js";
import { copyText, el, fill } from "./dom.js";
import { insidePanel } from "./inside.js";
import { findingLine } from "./lane.js";
import { nextTurnPanel, withNextTurn } from "./next_turn.js";
import { stepPanel } from "./step.js";

const MOST_FINDINGS = 200;

function findingsPanel(cursors, seek) {
  return cursors.map(({ track, step, fresh }) => {
    const lines = track.findings.slice(0, MOST_FINDINGS).map((finding) => {
      const line = findingLine(track, finding, seek);
      line.classList.toggle("current", fresh && finding.step === step);
      return line;
    });
    const rest = track.findings.length - lines.length;
    return el(
      "div.findings",
      {},
      cursors.length > 1 && el("div.label", {}, track.name),
      lines.length ? lines : el("p.note", {}, "None."),
      rest > 0 && el("p.note", {}, `And ${rest} more.`),
    );
  });
}

function sweepPanel(state) {
  const node = el("div");
  node.innerHTML = state.get("sweep"); // from our template, which has escaped the model's text
  for (const point of node.querySelectorAll("[data-point]")) {
    point.classList.toggle("chosen", Number(point.dataset.point) === state.get("point"));
    point.onclick = () => state.ask("open_point", Number(point.dataset.point));
  }
  return node;
}

function reportPanel(markdown) {
  const copy = el("button.plain.copy", { onclick: () => copyText(copy, markdown) }, "Copy");
  return el("div.copyable", {}, copy, el("pre.block.whole.report", {}, markdown));
}

export class Panels {
  constructor(state, news, { seek, choose }) {
    Object.assign(this, { state, seek, choose, cursors: [] });
    this.tabs = el("div.tabs", { role: "tablist" });
    this.actions = el("div.actions");
    this.naming = this.namingForm();
    this.body = el("div.panel", { role: "tabpanel" });
    this.node = el("div.lower", {}, el("div.tabbar", {}, this.tabs, this.actions), this.naming, news, this.body);
  }

  namingForm() {
    const name = el("input", { placeholder: "a-name-for-the-fixture", ariaLabel: "Fixture name" });
    const form = el("form.bar.naming", { hidden: true }, name, el("button.plain", {}, "Save as fixture"));
    form.onsubmit = (event) => {
      event.preventDefault();
      this.state.ask("save", name.value);
    };
    return form;
  }

  /** The tabs that this case has, as [key, title]. */
  available() {
    const tracks = this.cursors.map(({ track }) => track);
    const [{ view, steps }] = tracks;
    const findings = tracks.reduce((sum, track) => sum + track.findings.length, 0);
    const faulty = view.traces.filter((trace) => trace.counts && trace.findings.some(({ soft }) => !soft)).length;
    const share = faulty ? `${faulty} of ${view.traces.length} faulty` : view.traces.length;
    const turns = withNextTurn(this.cursors).map(({ next_turn }) => next_turn.state);
    return [
      steps.length > 0 && ["step", "This step"],
      findings > 0 && ["findings", "Findings", findings],
      view.traces.length > 1 && ["chunkings", "All chunkings", share],
      turns.length > 0 && ["next", "Next turn", turns.join(", ")],
      steps.some(({ inside }) => inside) && ["inside", "Inside"],
      this.state.get("sweep") && ["sweep", "Sweep"],
      this.state.get("report") && ["report", "Report"],
    ].filter(Boolean);
  }

  show(cursors) {
    this.cursors = cursors;
    const tabs = this.available();
    const wanted = this.state.get("tab");
    const tab = tabs.find(([key]) => key === wanted)?.[0] ?? tabs[0]?.[0];
    const buttons = tabs.map(([key, title, count]) => {
      const properties = { role: "tab", ariaSelected: key === tab, onclick: () => this.state.set({ tab: key }) };
      return el("button", properties, title, count && [" ", el("span.where", {}, count)]);
    });
    const hadFocus = this.tabs.contains(document.activeElement);
    fill(this.tabs, buttons);
    if (hadFocus) this.tabs.querySelector("[aria-selected=true]").focus({ preventScroll: true });
    this.showActions();
    if (tab !== this.body.dataset.tab) this.body.scrollTop = 0;
    this.showBody(tab);
    this.body.dataset.tab = tab;
  }

  showBody(tab) {
    const [main] = this.cursors;
    if (tab === "chunkings") return this.showChunkings(main);
    this.chunkings = null;
    const panels = {
      step: () => stepPanel(this.cursors),
      findings: () => findingsPanel(this.cursors, this.seek),
      next: () => nextTurnPanel(this.cursors),
      inside: () => insidePanel(main, this.state.get("coverage_diff"), this.choose),
      sweep: () => sweepPanel(this.state),
      report: () => reportPanel(this.state.get("report")),
    };
    const { scrollTop } = this.body;
    fill(this.body, panels[tab]?.());
    this.body.scrollTop = scrollTop;
  }

  showChunkings({ track, step }) {
    if (this.chunkings?.shown !== track || !this.chunkings.covers(step)) {
      const left = this.chunkings?.box.scrollLeft ?? 0;
      const top = this.chunkings?.box.scrollTop ?? 0;
      this.chunkings = new Chunkings(track, step, this.choose);
      fill(this.body, this.chunkings.node);
      this.chunkings.box.scrollTo(left, top);
    }
    this.chunkings.show(step);
  }

  showActions() {
    const { state } = this;
    const offered = state.isLive() ? (state.get("actions") ?? []) : [];
    if (offered.join() === this.offered) return;
    this.offered = offered.join();
    const askName = () => {
      this.naming.hidden = !this.naming.hidden;
      setTimeout(() => this.naming.querySelector("input").focus());
    };
    const actions = {
      back: ["↩ Original", "Back to the case that this began with"],
      sweep: ["Sweep", "Cut and truncate the output at every token"],
      shrink: ["Shrink", "Find the smallest case with this fault"],
      save: ["Save", "Keep this case as a fixture", askName],
      report: ["Bug report", "Shrink this case and write it up. Nothing is posted."],
    };
    const buttons = offered.map((action) => {
      const [label, title, onclick = () => state.ask(action)] = actions[action];
      return el("button.plain", { title, onclick }, label);
    });
    fill(this.actions, buttons);
    this.naming.hidden = true;
  }
}
