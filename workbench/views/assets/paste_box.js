// A box to paste or drop captures into, over the diagnosis of the last one.
import { el, fill } from "./dom.js";
import { Notice } from "./notice.js";

const MOST_BYTES = 8 << 20; // Jupyter closes its connection on a message past 10 MB

export class PasteBox {
  /** `mountInner` shows another widget in a node. */
  constructor(root, state, mountInner) {
    Object.assign(this, { state, mountInner, shown: [] });
    this.text = el("textarea", {
      rows: 8,
      placeholder: "Paste a stream, a response, a request, a curl command or an error, in any mix. Or drop files here.",
      ariaLabel: "Your capture",
      autocomplete: "off",
      spellcheck: false,
      oninput: () => this.update(),
    });
    this.button = el("button.plain.primary", {}, "Diagnose");
    this.button.onclick = () => this.send([]);
    this.chooser = el("input", { type: "file", multiple: true, ariaLabel: "Files of your capture" });
    this.chooser.onchange = () => this.send([...this.chooser.files]);
    this.notice = new Notice(state, "To diagnose a capture, run the cell again.");
    this.results = el("div");
    root.classList.add("wb-paste");
    fill(root, this.text, el("p", {}, this.button, " or ", this.chooser), this.notice.node, this.results);
    for (const name of ["dragenter", "dragover", "drop"]) {
      root.addEventListener(name, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        event.stopPropagation(); // or JupyterLab takes the file for a cell's attachment
        if (name === "drop") this.send([...event.dataTransfer.files]);
      });
    }
  }

  /** The text in the box goes along with any files. */
  async send(chosen) {
    const { state, text: box } = this;
    const files = box.value.trim() ? [new File([box.value], "paste"), ...chosen] : chosen;
    if (!files.length) return;
    if (files.reduce((size, file) => size + file.size, 0) > MOST_BYTES) {
      const text = "That is over 8 MB. Give its path as `capture` in the cell above.";
      return state.set({ parts: [], news: { text, tone: "error" } });
    }
    state.set({ parts: [], news: { text: "Reading…", tone: "busy" } });
    this.sentText = this.text.value;
    const buffers = await Promise.all(files.map((file) => file.arrayBuffer()));
    const names = files.map((file) => file.name);
    state.ask("diagnose", names, buffers);
    this.chooser.value = "";
  }

  update() {
    const { state, text } = this;
    const parts = state.get("parts");
    // The text stays until it has a diagnosis, so a kernel that has gone does not take it along.
    if (parts.length && this.sentText !== undefined) {
      if (text.value === this.sentText) text.value = "";
      this.sentText = undefined;
    }
    this.button.disabled = this.chooser.disabled = !state.isLive();
    this.results.hidden = text.value !== ""; // or the last verdict would pass for this text's
    if (!this.shown.every(({ id }, place) => id === parts[place]?.id)) this.stop();
    for (const part of parts.slice(this.shown.length)) this.add(part);
    this.notice.show();
  }

  add({ id, html }) {
    const node = this.results.appendChild(el("div"));
    if (html) node.innerHTML = html; // from our templates, which have escaped the capture's text
    this.shown.push({ id, mounted: html ? null : this.mountInner(id, node) });
  }

  stop() {
    for (const { mounted } of this.shown.splice(0)) mounted?.then((unmount) => unmount());
    fill(this.results);
  }
}
