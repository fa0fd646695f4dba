// The playground's form. Each field is a trait of the same name.
import { el, fill, select, takeKeys } from "./dom.js";
import { Notice } from "./notice.js";

// A textarea turns every carriage return into a newline, so the box holds this glyph in its place.
const RETURN_GLYPH = "␍";
const showReturns = (text) => text.replaceAll("\r", RETURN_GLYPH);
const THINKING = ["default", "on", "off"].map((value) => [value, value]);
const HINTS = {
  raw: "Paste what the model wrote, markers included",
  tools: "A JSON list of tools, or a whole request",
  expected:
    'Leave it empty for what the format says, or give {"content": …, "tool_calls": [{"name": …, "arguments": {…}}]}',
};

/** `text` with the edit that turned its shown form into `edited`. A real ␍ in the text stays one. */
function withEdit(text, edited) {
  const shown = showReturns(text);
  const shortest = Math.min(shown.length, edited.length);
  let head = 0;
  while (head < shortest && shown[head] === edited[head]) head++;
  let tail = 0;
  while (tail < shortest - head && shown.at(-1 - tail) === edited.at(-1 - tail)) tail++;
  const typed = edited.slice(head, edited.length - tail).replaceAll(RETURN_GLYPH, "\r");
  return text.slice(0, head) + typed + text.slice(text.length - tail);
}

export class Playground {
  constructor(root, state) {
    Object.assign(this, { root, state });
    this.fields = {
      model: el("input.model", {
        ariaLabel: "model",
        title: "A known name, a Hub id, a folder, a .gguf, a .jinja or ollama:NAME",
      }),
      truncated: el("input", { type: "checkbox" }),
      raw: this.rawBox(),
      tools: this.codeBox("tools", "Tools or request", 9),
      expected: this.codeBox("expected", "Expected parse", 6),
      name: el("input", { placeholder: "a-name-for-the-fixture", ariaLabel: "Fixture name" }),
    };
    for (const name of ["model", "tools", "expected", "name"]) {
      this.fields[name].oninput = () => state.set({ [name]: this.fields[name].value });
    }
    this.fields.truncated.onchange = () => state.set({ truncated: this.fields.truncated.checked });
    this.notice = new Notice(state, "To replay this input, copy it, and then run the cell again.");
    root.classList.add("wb-playground");
    this.layOut();
    takeKeys(root, {});
    root.addEventListener("keydown", (event) => {
      // In a box, these keys would run the cell and so make a new playground.
      if (event.key !== "Enter" || !(event.shiftKey || event.ctrlKey) || !event.target.matches("textarea, input"))
        return;
      event.preventDefault();
      event.stopPropagation();
      state.ask("replay");
    });
  }

  codeBox(name, label, rows) {
    return el("textarea", { rows, placeholder: HINTS[name], ariaLabel: label, spellcheck: false });
  }

  rawBox() {
    const box = this.codeBox("raw", "Raw output", 5);
    box.oninput = () => this.state.set({ raw: withEdit(this.state.get("raw"), box.value) });
    box.onpaste = (event) => {
      const pasted = event.clipboardData.getData("text/plain");
      if (!pasted.includes("\r")) return;
      event.preventDefault();
      document.execCommand("insertText", false, showReturns(pasted)); // nothing newer keeps the undo history
    };
    return box;
  }

  layOut() {
    const { state, fields } = this;
    const choice = (name, options) => {
      const label = select(name, options, state.get(name), (value) => state.set({ [name]: value }));
      fields[name] = label.querySelector("select");
      return label;
    };
    const known = el(
      "datalist",
      { id: `wb-models-${Math.random()}` },
      state.get("models").map((value) => el("option", { value })),
    );
    fields.model.setAttribute("list", known.id);
    const dropReturns = () => state.set({ raw: state.get("raw").replaceAll("\r", "") });
    this.returns = el(
      "p.note",
      {},
      `${RETURN_GLYPH} is a carriage return, and is replayed as the model's. `,
      el("button.link", { onclick: dropReturns }, "Remove them"),
    );
    this.ownExpected = el("span.where");
    this.buttons = {
      replay: el("button.plain.primary", { title: "Shift+Enter" }, "Replay"),
      save: el("button.plain", {}, "Save as fixture"),
      start_over: el("button.link", {}, "Start over"),
    };
    for (const [action, button] of Object.entries(this.buttons)) button.onclick = () => state.ask(action);
    fill(
      this.root,
      el(
        "div.bar.choices",
        {},
        el("label.grow", {}, el("span", {}, "model"), fields.model, known),
        choice("thinking", THINKING),
        choice(
          "engine",
          state.get("engines").map((name) => [name, name]),
        ),
        el("label", {}, fields.truncated, el("span", {}, "cut by max_tokens")),
      ),
      fields.raw,
      this.returns,
      el("details", {}, el("summary", {}, "Tools or request"), fields.tools),
      el("details", {}, el("summary", {}, "Expected parse ", this.ownExpected), fields.expected),
      el("div.bar", {}, this.buttons.replay, el("span.grow"), this.buttons.start_over, fields.name, this.buttons.save),
      this.notice.node,
    );
  }

  update() {
    const { state } = this;
    for (const [name, field] of Object.entries(this.fields)) {
      const value = name === "raw" ? showReturns(state.get(name)) : state.get(name);
      const property = field.type === "checkbox" ? "checked" : "value";
      if (field[property] !== value) field[property] = value;
      // Text can still be selected and copied from a box that is only read-only.
      const lock = field.matches("select, [type=checkbox]") ? "disabled" : "readOnly";
      field[lock] = !state.isLive();
    }
    for (const button of Object.values(this.buttons)) button.disabled = !state.isLive();
    this.returns.hidden = !state.get("raw").includes("\r");
    this.ownExpected.textContent = state.get("expected").trim() ? "given by you" : "as the format reads it";
    this.notice.show();
  }
}
