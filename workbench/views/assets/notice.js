// A widget's line of news: what the kernel is doing, what went wrong, or that there is no kernel.
import { el, fill } from "./dom.js";
import { drawn } from "./text.js";

export class Notice {
  /** `withoutKernel` says what the reader can still do, and how to get the rest back. */
  constructor(state, withoutKernel) {
    Object.assign(this, { state, withoutKernel });
    this.node = el("p.news", { role: "status", hidden: true });
  }

  show() {
    const { tone, text } = this.news();
    if (text === this.text) return; // or a screen reader would say it again at every step
    this.text = text;
    this.node.className = `news is-${tone}`;
    this.node.hidden = !text;
    fill(this.node, text && drawn(text));
  }

  news() {
    const { state } = this;
    if (state.link() === "saved")
      return { tone: "dead", text: `This is a saved copy, with no kernel. ${this.withoutKernel}` };
    if (state.link() === "lost")
      return { tone: "dead", text: `The kernel was restarted or stopped. ${this.withoutKernel}` };
    if (state.link() === "waiting")
      return { tone: "busy", text: "The kernel has not answered yet. It is busy, or it has gone." };
    return state.get("news") ?? {};
  }
}
