// Sorts, filters and pages each <table class="sortable">. With scripts off, every row shows.
// A cell sorts by its data-value, or else its text. A heading with data-choose gets a menu.
"use strict";

const PAGE = 25; // or a table's data-page
const BYTES = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };
const collator = new Intl.Collator("en", { numeric: true });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function enhance(table) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...body.rows].map((row) => ({
    row,
    text: [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase(),
  }));
  const choiceIn = (row, column) => row.cells[column].firstChild?.textContent.trim() ?? "";
  let ordered = rows;
  const page = Number(table.dataset.page ?? PAGE);
  let limit = page;

  const search = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const menus = headings.filter((heading) => "choose" in heading.dataset).map((heading) => {
    const column = heading.cellIndex;
    const choices = [...new Set(rows.map(({ row }) => choiceIn(row, column)))].sort(collator.compare);
    const options = choices.map((choice) => new Option(choice, choice));
    const any = new Option(`Any ${heading.textContent.toLowerCase()}`, "");
    return { column, menu: element("select", { ariaLabel: heading.textContent }, any, ...options) };
  });
  const count = element("span", { className: "muted", role: "status" });
  const more = element("button", { type: "button" }, "Show more");

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const matching = ordered.filter(({ row, text }) =>
      words.every((word) => text.includes(word)) &&
      menus.every(({ column, menu }) => !menu.value || choiceIn(row, column) === menu.value));
    const shown = matching.slice(0, limit);
    body.replaceChildren(...shown.map(({ row }) => row));
    count.textContent = `Showing ${shown.length} of ${matching.length}`;
    more.hidden = shown.length === matching.length;
  }

  function sortBy(heading) {
    const numeric = heading.classList.contains("number");
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = descending ? "descending" : "ascending";
    const keyed = rows.map((entry) => {
      const cell = entry.row.cells[heading.cellIndex];
      const key = cell.dataset.value ?? cell.textContent;
      return { entry, key: numeric ? parseFloat(key) * (BYTES[key.split(" ")[1]] ?? 1) : key };
    });
    const order = numeric ? (a, b) => a - b : collator.compare;
    const blank = ({ key }) => Number.isNaN(key); // last, whichever the direction
    keyed.sort((a, b) => blank(a) - blank(b) || (descending ? -1 : 1) * order(a.key, b.key) || 0);
    ordered = keyed.map(({ entry }) => entry);
    show();
  }

  for (const heading of headings) {
    const onclick = () => sortBy(heading);
    heading.append(element("button", { type: "button", onclick }, ...heading.childNodes));
  }
  const oninput = () => { limit = page; show(); };
  more.onclick = () => { limit *= 4; show(); };
  const useful = menus.map(({ menu }) => menu).filter((menu) => menu.length > 2);
  const frame = table.closest(".scroll") ?? table;
  frame.before(element("div", { className: "controls", oninput, onchange: oninput }, search, ...useful, count));
  frame.after(element("div", { className: "controls" }, more));
  show();
}

// Laying out thousands of rows as they arrive would take seconds, so they wait to be paged.
document.documentElement.classList.add("loading");
document.addEventListener("DOMContentLoaded", () => {
  try {
    document.querySelectorAll("table.sortable").forEach(enhance);
  } finally {
    document.documentElement.classList.remove("loading");
  }
});
