// A box to paste or drop captures into. Its text goes to the kernel in a message and is never widget state,
// which a notebook may save.

const LIMIT = 8 << 20; // Jupyter closes its connection on a message past 10 MB

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export default {
  render({ model, el: root }) {
    const text = make("textarea", {
      rows: 8,
      placeholder: "Paste a stream, a response, a request, a curl command or an error, in any mix. Or drop files here.",
      ariaLabel: "Your capture",
      autocomplete: "off",
      spellcheck: false,
    });
    const button = make("button", { className: "plain primary", textContent: "Diagnose" });
    const chooser = make("input", { type: "file", multiple: true, ariaLabel: "Files of your capture" });
    const status = make("span", { className: "note", role: "status" });
    const box = make("div", { className: "wb wb-live wb-paste" }, text, make("p", {}, button, " or ", chooser, status));

    async function send(files) {
      if (files.reduce((size, file) => size + file.size, 0) > LIMIT) {
        status.textContent = "That is over 8 MB. Give its path as `capture` in the cell above.";
        return;
      }
      const buffers = await Promise.all(files.map((file) => file.arrayBuffer()));
      model.send({ names: files.map((file) => file.name) }, undefined, buffers);
      text.value = "";
      chooser.value = "";
      status.textContent = "Reading…";
    }

    button.addEventListener("click", () => text.value.trim() && send([new File([text.value], "paste")]));
    chooser.addEventListener("change", () => chooser.files.length && send([...chooser.files]));
    for (const name of ["dragenter", "dragover", "drop"]) {
      box.addEventListener(name, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        event.stopPropagation(); // or JupyterLab takes the file for a cell's attachment
        if (name === "drop") send([...event.dataTransfer.files]);
      });
    }
    const done = () => {
      status.textContent = "";
    };
    model.on("msg:custom", done);
    root.append(box);
    return () => model.off("msg:custom", done);
  },
};
