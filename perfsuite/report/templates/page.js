// Sorts and filters each <table class="sortable">. With scripts off, every row shows.
// A cell sorts by its data-value, or else its text. A heading with data-choose gets a menu.
"use strict";

// Further rows are folded. A browser lays none of those out, but its search still finds them.
const MAX_UNFOLDED = 500;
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
  const choiceIn = (row, column) => row.cells[column].textContent.trim();
  let ordered = rows;

  const search = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const menus = headings.filter((heading) => "choose" in heading.dataset).map((heading) => {
    const column = heading.cellIndex;
    const choices = [...new Set(rows.map(({ row }) => choiceIn(row, column)))].sort(collator.compare);
    const options = choices.map((choice) => new Option(choice, choice));
    const any = new Option(`Any ${heading.textContent}`, "");
    return { column, menu: element("select", { ariaLabel: heading.textContent }, any, ...options) };
  });
  const count = element("span", { className: "muted", role: "status" });
  const foldedTable = element("table", { className: table.className }, table.tHead.cloneNode(true));
  const foldedBody = foldedTable.createTBody();
  const folded = element("details", {}, element("summary"), foldedTable);

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const matching = ordered.filter(({ row, text }) =>
      words.every((word) => text.includes(word)) &&
      menus.every(({ column, menu }) => !menu.value || choiceIn(row, column) === menu.value));
    const shown = matching.map(({ row }) => row);
    body.replaceChildren(...shown.slice(0, MAX_UNFOLDED));
    foldedBody.replaceChildren(...shown.slice(MAX_UNFOLDED));
    folded.firstChild.textContent = `${foldedBody.rows.length} more`;
    folded.hidden = !foldedBody.rows.length;
    count.textContent = `Showing ${shown.length} of ${rows.length}`;
    if (table.closest("#timed")) filterPlots(shown, shown.length < rows.length);
  }

  function sortBy(heading) {
    const numeric = heading.classList.contains("number");
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = descending ? "descending" : "ascending";
    const keyed = rows.map((entry) => {
      const cell = entry.row.cells[heading.cellIndex];
      const key = cell.dataset.value ?? cell.textContent;
      return { entry, key: numeric ? parseFloat(key.replace("≈", "")) * (BYTES[key.split(" ")[1]] ?? 1) : key };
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
  // Not on the search box's change: that fires as a row is pressed, and moving the row loses the click.
  search.oninput = show;
  menus.forEach(({ menu }) => { menu.onchange = show; });
  const useful = menus.map(({ menu }) => menu).filter((menu) => menu.length > 2);
  table.closest(".scroll").before(element("div", { className: "controls" }, search, ...useful, count));
  table.after(folded);
  show();
}

function filterPlots(rows, filtered) {
  const linkOf = (link) => link.getAttribute("href");
  const kept = new Set(rows.map((row) => linkOf(row.querySelector("a"))));
  for (const plot of document.querySelectorAll("#roofline .plot")) {
    plot.querySelectorAll("a").forEach((point) => point.toggleAttribute("hidden", !kept.has(linkOf(point))));
    makeTabStop(plot);
  }
  for (const card of document.querySelectorAll("#effects .card")) {
    card.hidden = ![...card.querySelectorAll("a")].some((link) => kept.has(linkOf(link)));
  }
  for (const group of document.querySelectorAll("#effects :is(.module, details)")) {
    group.hidden = !group.querySelector(".card:not([hidden])");
  }
  document.querySelectorAll(".filtered").forEach((note) => { note.hidden = !filtered; });
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  const unfold = (open) => closed.forEach((details) => { details.open = open; });
  unfold(true);
  addEventListener("afterprint", () => unfold(false), { once: true });
});

// Laying out thousands of rows as they arrive would take seconds, so they wait to be folded.
document.documentElement.classList.add("loading");
document.addEventListener("DOMContentLoaded", () => {
  try {
    document.querySelectorAll("table.sortable").forEach(enhance);
  } finally {
    document.documentElement.classList.remove("loading");
  }
});
