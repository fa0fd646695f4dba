// An exported page. The address holds all that the reader has chosen, so that it can be linked and reloaded:
// `#glm` is a family, `#glm/one-call?step=3` a case and the place in its stepper, and `#?show=regressed` a filter.
// In the index, `#zai-org/GLM-4.7` is a model.
import { copyText, el } from "./dom.js";
import { findModels } from "./finder.js";
import { keepPlace, restorePlace } from "./place.js";
import { startSaved, startWhenSeen, unpack } from "./views.js";

const POSITION = ["engine", "strategy", "beside", "tab", "step"];
const PAGE_BESIDE = /^\w[\w.%+-]*\.html($|[?#])/;
const finder = document.querySelector("[name=find]");
const lacking = el("p.notice.lacking", { role: "alert", hidden: true });

function address() {
  const [place, query] = location.hash.slice(1).split("?");
  try {
    return { id: decodeURIComponent(place), query: new URLSearchParams(query) };
  } catch {
    return { id: place, query: new URLSearchParams(query) };
  }
}

function setAddress(id, values = {}) {
  const query = String(new URLSearchParams(values));
  // The whole address, as JupyterLab gives the page another base.
  history.replaceState(null, "", `${location.href.split("#")[0]}#${encodeURI(id)}${query ? `?${query}` : ""}`);
}

function addressedPosition(id) {
  const { id: addressed, query } = address();
  const given = addressed === id ? POSITION.filter((name) => query.has(name)) : [];
  return Object.fromEntries(
    given.map((name) => [name, name === "step" ? Number(query.get(name)) || 0 : query.get(name)]),
  );
}

async function startStepper(holder) {
  const id = holder.closest("details.case")?.id;
  let isStarted = false;
  await startSaved(holder, addressedPosition(id), (values) => {
    const chosen = POSITION.filter((name) => values[name] !== undefined && values[name] !== "");
    if (id && isStarted)
      setAddress(
        id,
        chosen.map((name) => [name, values[name]]),
      );
  });
  isStarted = true;
}

/** Unpack what a case holds, and bring it to life. */
async function furnish(details) {
  for (const holder of details.querySelectorAll("[data-html]")) {
    const { html } = holder.dataset;
    delete holder.dataset.html;
    holder.innerHTML = await unpack(html); // from our templates, which have escaped the model's text
  }
  for (const block of details.querySelectorAll(".copyable:not(:has(.copy))")) {
    const copy = el(
      "button.plain.copy",
      { onclick: () => copyText(copy, block.querySelector("pre").textContent) },
      "Copy",
    );
    block.prepend(copy);
  }
  await Promise.all([...details.querySelectorAll("[data-view]")].map(startStepper));
}

function showFamily(family) {
  document.querySelector(".family.shown")?.classList.remove("shown");
  family?.classList.add("shown");
  document.body.classList.toggle("one-family", Boolean(family));
}

async function followAddress() {
  const { id, query } = address();
  const target = id ? document.getElementById(id) : null;
  showFamily(target?.closest(".family"));
  document.querySelector(".addressed")?.classList.remove("addressed");
  lacking.hidden = !id || Boolean(target || finder);
  lacking.textContent = `This page has no ${id.includes("/") ? "fixture" : "family"} ${id}. The link may be to another run, or to a fuller one.`;

  const filter = [...document.querySelectorAll("[name=show]")].find(
    ({ value }) => value === (query.get("show") ?? "any"),
  );
  if (filter) filter.checked = true;
  if (await restorePlace(furnish)) return;
  if (finder && id && !target?.closest(".model-row:not([hidden])")) findModels(target ? "" : id);
  if (query.has("show") && filter) {
    filter.closest("details").open = true;
    return filter.form.scrollIntoView();
  }
  if (!target || target.matches("section")) return scrollTo(0, 0);

  target.classList.add("addressed");
  for (let node = target.closest("details"); node; node = node.parentElement.closest("details")) node.open = true;
  if (target.matches("details.case")) {
    target.querySelector("[data-view]")?.state?.set(addressedPosition(id));
    await furnish(target);
  }
  (target.closest(".model-row") ?? target).scrollIntoView({ block: target.matches("code") ? "center" : "start" });
}

document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.matches(".case, .model-row")) return;
    if (target.open) furnish(target);
    if (target.isRestored) return delete target.isRestored;
    // A model's id is inside its row, so that a browser with no script opens the row for it.
    const { id } = target.matches(".case") ? target : target.lastElementChild;
    const isAddressed = address().id === id;
    if (target.open && !isAddressed) setAddress(id);
    if (!target.open && isAddressed) setAddress(target.closest(".family.shown")?.id ?? "");
  },
  true,
);

document.addEventListener("change", ({ target }) => {
  if (target.name === "show") setAddress("", { show: target.value });
});

/** What a link to another page carries: the way back to the index, and the token that Jupyter's server asks for. */
function withContext(link) {
  const query = new URLSearchParams();
  if (link.closest(".index")) {
    const file = new URL(document.baseURI).pathname.split("/").pop() || "index.html";
    const model = link.closest(".model-row > div")?.id;
    query.set("from", model ? `${file}#${model}` : file);
  }
  const token = new URL(document.baseURI).searchParams.get("_xsrf");
  if (token) query.set("_xsrf", token);
  link.search = query;
  // Jupyter gives a served page no origin, so inside JupyterLab's frame its own links would lack the login's cookie.
  if (token && window !== top) link.target = "_blank";
}

for (const kind of ["click", "auxclick", "contextmenu"]) {
  document.addEventListener(kind, (event) => {
    const link = event.target.closest?.("a[href]");
    if (!link) return;
    keepPlace();
    const href = link.getAttribute("href");
    if (PAGE_BESIDE.test(href)) withContext(link);
    if (href.startsWith("#")) link.href = location.href.split("#")[0] + href;
  });
}

// A page cannot see whether the index is beside it, so it offers the way back only to those who came from there.
const index = new URLSearchParams(location.search).get("from") ?? "";
for (const home of PAGE_BESIDE.test(index) ? document.querySelectorAll(".home") : []) {
  Object.assign(home, { href: index, hidden: false });
}

if (finder) {
  finder.parentElement.hidden = false;
  finder.addEventListener("input", () => findModels(finder.value));
}
history.scrollRestoration = "manual"; // a page is not as tall on loading as when it was left
document.body.prepend(lacking);
addEventListener("hashchange", followAddress);
followAddress();
startWhenSeen(document, startStepper);
