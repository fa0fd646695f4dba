// The explorer's filters and its sortable table. The kernel filters; sorting and searching happen here.
import { el, fill, select, takeKeys, verdictBadge } from "./dom.js";
import { Notice } from "./notice.js";
import { drawn } from "./text.js";

const ROWS_AT_ONCE = 200;
const COLUMNS = {
  rank: "Harm",
  fixture: "Fixture",
  engine: "Engine",
  status: "Spec",
  prefix: "Prefix",
  finding: "Finding",
};

export class Explorer {
  constructor(root, state) {
    Object.assign(this, { state, column: "rank", direction: 1, limit: ROWS_AT_ONCE });
    this.filters = el("span.choices");
    this.search = el("input", {
      type: "search",
      placeholder: "Search",
      ariaLabel: "Search",
      oninput: () => this.list(),
    });
    this.count = el("span.counter", { role: "status" });
    this.table = el("table");
    this.box = el("div.rows", { tabIndex: 0, ariaLabel: "Cases", onscroll: () => this.extend() }, this.table);
    this.notice = new Notice(state, "Sorting and searching still work. To open another case, run the cell again.");
    root.classList.add("wb-explorer");
    fill(root, el("div.bar", {}, this.filters, this.search, this.count), this.box, this.notice.node);
    takeKeys(root, { ArrowDown: () => this.move(1), ArrowUp: () => this.move(-1) });
  }

  update() {
    const { state } = this;
    if (this.rows !== state.get("rows") || this.wasLive !== state.isLive()) {
      this.rows = state.get("rows");
      this.wasLive = state.isLive();
      this.showFilters();
      this.list();
    }
    this.markChosen();
    this.notice.show();
  }

  showFilters() {
    const { state } = this;
    const focused = this.filters.contains(document.activeElement) && document.activeElement.ariaLabel;
    const boxes = Object.entries(state.get("options")).map(([name, values]) => {
      const choose = (value) => state.set({ filters: { ...state.get("filters"), [name]: value } });
      return select(
        name,
        values.map((value) => [value, value]),
        state.get("filters")[name],
        choose,
      );
    });
    fill(this.filters, boxes);
    for (const box of this.filters.querySelectorAll("select")) {
      box.disabled = !state.isLive();
      if (box.ariaLabel === focused) box.focus();
    }
  }

  list() {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const matches = (row) => {
      const text = [row.verdict, row.unconfirmed ? "unconfirmed" : "", row.fixture, row.engine, row.finding]
        .join(" ")
        .toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const order = (a, b) => this.direction * ((a[this.column] > b[this.column]) - (a[this.column] < b[this.column]));
    this.listed = this.rows.filter(matches).sort(order);
    this.count.textContent = `${this.listed.length} ${this.listed.length === 1 ? "case" : "cases"}`;
    this.body = el("tbody");
    this.nodes = new Map();
    fill(
      this.table,
      el(
        "thead",
        {},
        el(
          "tr",
          {},
          Object.keys(COLUMNS).map((column) => this.header(column)),
        ),
      ),
      this.body,
    );
    this.box.scrollTop = 0;
    this.addRows();
    this.markChosen();
  }

  header(column) {
    const sort = () => {
      this.direction = column === this.column ? -this.direction : 1;
      this.column = column;
      this.list();
      this.box.focus({ preventScroll: true });
    };
    const node = el(`th.by-${column}`, {}, el("button", { onclick: sort }, COLUMNS[column]));
    if (column === this.column) node.ariaSort = this.direction > 0 ? "ascending" : "descending";
    return node;
  }

  addRows() {
    for (const row of this.listed.slice(this.nodes.size, this.nodes.size + ROWS_AT_ONCE)) {
      const node = el(
        "tr",
        { onclick: () => this.choose(row) },
        el("td", {}, verdictBadge(row.verdict), row.unconfirmed && verdictBadge("unconfirmed")),
        el("td", {}, el("code", {}, row.fixture)),
        el("td", {}, row.engine),
        el("td.where", {}, row.status.replace("_", " ")),
        el("td.where", {}, row.prefix),
        el("td", { title: row.finding }, el("div.says", {}, drawn(row.finding))),
      );
      this.nodes.set(row.number, this.body.appendChild(node));
    }
  }

  extend() {
    if (this.box.scrollTop + 2 * this.box.clientHeight > this.box.scrollHeight) this.addRows();
  }

  choose(row) {
    if (this.state.isLive()) this.state.set({ chosen: row.number });
  }

  move(by) {
    const row = this.listed[this.listed.findIndex(({ number }) => number === this.state.get("chosen")) + by];
    if (!row) return;
    if (!this.nodes.has(row.number)) this.addRows();
    this.choose(row);
    this.nodes.get(row.number)?.scrollIntoView({ block: "nearest" });
  }

  markChosen() {
    this.body.querySelector(".chosen")?.classList.remove("chosen");
    this.nodes.get(this.state.get("chosen"))?.classList.add("chosen");
  }
}
