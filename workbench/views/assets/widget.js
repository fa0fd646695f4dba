// The module of every widget: a view whose state is in a kernel. `views/widget.py` is the other half.
import { el } from "./dom.js";
import { createView } from "./views.js";

const PATIENCE_MS = 3000;
const WATCH_MS = 1000;
const KEEP_AFTER_MS = 250;

function render({ model, el: holder }) {
  const root = el("div.wb-live");
  holder.append(root, el("style", {}, `.${model.get("twin")} { display: none }`));
  const edited = new Set();
  let link = "live";
  let isSetting = false;
  let patience;
  let keeping;

  const setLink = (value) => {
    clearTimeout(patience);
    if (link !== "lost") link = value;
    view.update();
  };
  const tellKernel = (send) => {
    if (link === "lost") return;
    try {
      send();
    } catch {
      setLink("lost");
    }
  };
  const changed = () => {
    if (isSetting) return;
    view.update();
    clearTimeout(keeping);
    keeping = setTimeout(() => tellKernel(() => model.send({ action: "keep" })), KEEP_AFTER_MS);
  };
  const state = {
    get: (name) => model.get(name),
    set(values) {
      isSetting = true;
      for (const [name, value] of Object.entries(values)) {
        model.set(name, value);
        edited.add(name);
      }
      isSetting = false;
      tellKernel(() => model.save_changes()); // waits for no answer, so steps go on while the kernel is busy
      changed();
    },
    ask(action, argument) {
      // Changes of state may wait in a queue that messages pass by, so a message carries them too.
      const latest = Object.fromEntries([...edited].map((name) => [name, model.get(name)]));
      clearTimeout(patience);
      patience = setTimeout(() => setLink("waiting"), PATIENCE_MS);
      tellKernel(() => model.send({ action, argument, state: latest }));
    },
    link: () => link,
    isLive: () => link !== "lost",
  };

  const view = createView(model.get("view"), root, state);
  model.on("change", changed);
  model.on("msg:custom", () => setLink("live"));
  model.on("comm_live_update", () => setLink("lost"));
  // A restart is announced, and a shutdown is not.
  const kernelId = () => model.widget_manager?.kernel?.id;
  const firstKernel = kernelId();
  const watching = setInterval(() => link !== "lost" && kernelId() !== firstKernel && setLink("lost"), WATCH_MS);
  view.update();
  tellKernel(() => model.send({ action: "greet" }));
  // A view measures itself to bring the cursor into sight, and it has no size until it is attached.
  const sized = new ResizeObserver(() => view.update());
  sized.observe(holder);
  return () => {
    sized.disconnect();
    clearInterval(watching);
    view.stop?.();
  };
}

export default { render };
