// A box to paste or drop captures into, over their diagnosis. Each is read together with the earlier ones.
// Those may hold keys, so only this view has them: never the state, the page's text or the kernel.
import { el, fill } from "./dom.js";
import { Notice } from "./notice.js";

const MOST_BYTES = 8 << 20; // Jupyter closes its connection on a message past 10 MB

export class PasteBox {
  /** `mountInner` shows another widget in a node. */
  constructor(root, state, mountInner) {
    Object.assign(this, { state, mountInner, shown: [], earlier: [] });
    this.text = el("textarea", {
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
    this.names = el("span");
    const startOver = () => {
      this.earlier = [];
      this.sent = undefined;
      state.set({ parts: [], news: {} });
    };
    this.soFar = el("p.so-far", {}, this.names, el("button.link", { onclick: startOver }, "Start over"));
    root.classList.add("wb-paste");
    fill(root, this.text, el("p", {}, this.button, " or ", this.chooser), this.soFar, this.notice.node, this.results);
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
    const name = `paste ${this.earlier.length + 1}`;
    const added = box.value.trim() ? [new File([box.value], name), ...chosen] : chosen;
    if (!added.length) return;
    const files = [...this.earlier.filter((old) => !added.some((file) => file.name === old.name)), ...added];
    if (files.reduce((size, file) => size + file.size, 0) > MOST_BYTES) {
      const text = "That is over 8 MB. Give its path as `capture` in the cell above.";
      return state.set({ parts: [], news: { text, tone: "error" } });
    }
    state.set({ parts: [], news: { text: "Reading…", tone: "busy" } });
    const text = box.value;
    const buffers = await Promise.all(files.map((file) => file.arrayBuffer()));
    const names = files.map((file) => file.name);
    // Copies, as a file that has changed on disk cannot be read again.
    this.sent = { text, files: buffers.map((buffer, place) => new File([buffer], names[place])) };
    state.ask("diagnose", names, buffers);
    this.chooser.value = "";
  }

  update() {
    const { state, text } = this;
    const parts = state.get("parts");
    // The text stays until it has a diagnosis, so a kernel that has gone does not take it along.
    if (parts.length && this.sent) {
      if (text.value === this.sent.text) text.value = "";
      this.earlier = this.sent.files;
      this.sent = undefined;
    }
    const names = this.earlier.map(({ name }) => name).join(", ");
    this.names.textContent = `Read so far: ${names}. What you add, such as the request, is read with it. `;
    this.soFar.hidden = !names;
    text.rows = names ? 3 : 8; // so that the verdict is in view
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
