// The index's search for a model.
import { el } from "./dom.js";

const plain = (text) => text.toLowerCase().replace(/[^a-z0-9]/g, "");

/** Show the models of that name. Failing those, show the ones whose format a model of that name may write. */
export function findModels(text) {
  const box = document.querySelector("[name=find]");
  box.value = text;
  const rows = [...document.querySelectorAll(".model-row")];
  const name = text.trim().replace(/^(https?:\/\/)?(huggingface\.co|hf\.co)\/|^ollama:/i, "");
  const words = name.split(/\s+/).map(plain);
  const has = (names) => words.every((word) => plain(names).includes(word));
  const named = rows.filter(({ dataset }) => has(dataset.names));
  const own = name.split("/").pop().toLowerCase().replace(/\s+/g, "-");
  const isLike = (pattern) => new RegExp(pattern).test(own) && !new RegExp(box.dataset.retrained).test(own);
  const near = rows.filter(({ dataset }) => has(dataset.alike) || isLike(dataset.like));
  const shown = named.length ? named : near;
  for (const row of rows) {
    row.hidden = !shown.includes(row);
    if (row.hidden) row.open = false;
  }
  if (name && shown.length === 1) shown[0].open = true;

  const notice = document.querySelector(".not-replayed");
  const model = /^[\w./:-]+$/.test(name) ? name : "MODEL";
  notice.hidden = named.length > 0;
  notice.replaceChildren(
    `No model named ${name} was replayed. ${near.length ? "By its name, it may write calls as these do. " : ""}`,
    "To test it, run ",
    el("code", {}, `workbench check ${model} --request request.json`),
  );
}
