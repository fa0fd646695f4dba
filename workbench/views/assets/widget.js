// The module of every widget: a view whose state is in a kernel.
import { el } from "./dom.js";
import { linkTo } from "./link.js";
import { PasteBox } from "./paste_box.js";
import { createView, VIEWS } from "./views.js";

const WATCH_MS = 1000;

/** The static view stays on show until the kernel has sent the state. Returns what undoes it all. */
function mount(link, holder) {
  let view;
  const waiting = el("p.wb", {}, "This widget needs its kernel. If none is running, run the cell again.");
  if (!link.hasState() && !link.staticOutputs().length) holder.append(waiting); // as inside a box
  const update = () => {
    if (!link.hasState()) return;
    if (!view) {
      waiting.remove();
      const root = el("div.wb-live");
      // JupyterLab has its own rule in `widgets.css`, as this one would reach into a copy of the notebook.
      holder.append(root, el("style", {}, `.wb-${link.id}:not(.jp-OutputArea *) { display: none }`));
      view = createView(link.get("view"), root, link, mountInner);
    }
    view.update();
  };
  const mountInner = async (id, node) => mount(await linkTo(link.manager, id), node);

  link.listeners.add(update);
  link.greet();
  update();
  const watching = setInterval(() => link.checkKernel(), WATCH_MS);
  // A view measures itself to bring the cursor into sight, and it has no size until it is attached.
  const sized = new ResizeObserver(update);
  sized.observe(holder);
  return () => {
    link.listeners.delete(update);
    sized.disconnect();
    clearInterval(watching);
    view?.stop?.();
  };
}

VIEWS.paste_box = PasteBox; // it has no saved copy, so pages need not carry it

const linkOf = (model) => linkTo(model.widget_manager, model.get("channel"));

export default {
  async initialize({ model }) {
    await linkOf(model);
  },
  async render({ model, el: holder }) {
    return mount(await linkOf(model), holder);
  },
};
