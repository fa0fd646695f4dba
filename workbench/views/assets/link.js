// The state of a widget that lives in a kernel, as `views.js` describes one. `views/widget.py` is the other half.

const PATIENCE_MS = 3000;
const KEEP_AFTER_MS = 250;
const WIDGET_TYPE = "application/vnd.jupyter.widget-view+json";

/** Each widget loads its own copy of this script, so the one link of a channel is kept on the channel. */
export async function linkTo(manager, id) {
  const channel = await manager.get_model(id);
  channel.workbenchLink ??= new Link(manager, channel, id);
  return channel.workbenchLink;
}

class Link {
  constructor(manager, channel, id) {
    Object.assign(this, { manager, channel, id, status: "live", values: {}, listeners: new Set() });
    this.kernelId = manager.kernel?.id;
    this.page = Math.random(); // other tabs hear the kernel's answers too
    this.sent = 0;
    this.heard = 0;
    this.unsent = {};
    this.editedIn = new Map(); // for each name, the number of the message with its latest edit
    channel.on("msg:custom", (message) => this.receive(message));
    channel.on("comm_live_update", () => this.setStatus("lost"));
    // Messages may have gone missing while the connection was down.
    manager.restored?.connect(() => this.hasGreeted && this.send({ action: "greet", argument: true }));
    // After a reload, the file may be behind the kernel.
    if (this.staticOutputs().length) this.keepSoon();
  }

  get(name) {
    return this.values[name];
  }

  /** This waits for no answer, so steps go on while the kernel is busy. Edits then gather into one message. */
  set(edits) {
    Object.assign(this.values, edits);
    Object.assign(this.unsent, edits);
    for (const name of Object.keys(edits)) this.editedIn.set(name, this.sent + 1);
    if (this.heard === this.sent) this.send();
    this.keepSoon(); // ahead of any cell that is queued later, which may replace this widget
    this.notify();
  }

  ask(action, argument, buffers) {
    clearTimeout(this.patience);
    this.patience = setTimeout(() => this.setStatus("waiting"), PATIENCE_MS);
    this.send({ action, argument }, buffers);
  }

  link() {
    return this.status;
  }

  isLive() {
    return this.status !== "lost";
  }

  hasState() {
    return "view" in this.values;
  }

  greet() {
    if (!this.hasGreeted) this.send({ action: "greet", argument: !this.hasState() });
    this.hasGreeted = true;
  }

  /** A restart is announced, and a shutdown is not. */
  checkKernel() {
    if (this.manager.kernel?.id !== this.kernelId) this.setStatus("lost");
  }

  setStatus(status) {
    clearTimeout(this.patience);
    if (!this.isLive() || status === this.status) return;
    this.status = status;
    this.notify();
  }

  notify() {
    for (const listener of this.listeners) listener();
  }

  send(request = {}, buffers = []) {
    if (!this.isLive()) return;
    const message = { ...request, state: this.unsent, ticket: { page: this.page, number: ++this.sent } };
    this.unsent = {};
    try {
      this.channel.send(message, this.channel.callbacks?.(), buffers);
    } catch {
      this.setStatus("lost");
    }
  }

  receive({ heard, state, static: data }) {
    if (heard?.page === this.page) {
      this.heard = heard.number;
      this.setStatus("live");
      if (this.heard === this.sent && Object.keys(this.unsent).length) this.send();
    }
    if (state) {
      for (const [name, value] of Object.entries(state)) {
        const isOutdated = this.editedIn.get(name) > this.heard; // by an edit that the kernel has yet to get
        if (!isOutdated) this.values[name] = value;
      }
      this.keepSoon();
      this.notify();
    }
    if (data) {
      for (const { outputs, index, html } of this.staticOutputs()) {
        if (html !== data["text/html"]) outputs.set(index, { output_type: "display_data", data, metadata: {} });
      }
    }
  }

  keepSoon() {
    clearTimeout(this.keeping);
    this.keeping = setTimeout(() => {
      this.greet(); // or a new playground would drop the draft that it has yet to take up
      this.send({ action: "keep", argument: this.staticOutputs().length > 0 });
    }, KEEP_AFTER_MS);
  }

  /** Where the notebook holds this widget's static views. Only JupyterLab and Notebook show us their cells. */
  staticOutputs() {
    const found = [];
    for (const { outputs } of this.manager.context?.model?.cells ?? []) {
      for (let index = 0; index < (outputs?.length ?? 0); index++) {
        const { data } = outputs.get(index);
        const html = String(data["text/html"]);
        if (html.includes(`"wb-static wb-${this.id}"`) && !data[WIDGET_TYPE]) found.push({ outputs, index, html });
      }
    }
    return found;
  }
}
