// The style shows the view that the address names. This adds what it cannot: the title, the focus,
// the reader's place in the report, and ways to a case other than a link's own text.

const NEAR_PIXELS = 24; // a fingertip covers more than a point
const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const reportTitle = document.title;
let openView = null;
let departure = null; // the link that left the report, and how far the report was scrolled

const viewsByName = () => [...document.querySelectorAll(".view")].map((view) => ({
  view, named: new URLSearchParams(view.id),
}));

// A link that was typed, encoded again or made by another report may not match to the letter.
function findView() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  if (!wanted.has("case")) return;
  const same = viewsByName().filter(({ named }) => named.get("case") === wanted.get("case"));
  const exact = same.filter(({ named }) => [null, named.get("device")].includes(wanted.get("device")));
  if (exact.length === 1) return location.replace(`#${exact[0].view.id}`);
  const where = wanted.has("device") ? ` on ${wanted.get("device")}` : "";
  const said = exact.length ? "This report has several of " : "This report has no ";
  const links = same.flatMap(({ view, named }) =>
    [" ", element("a", { href: `#${view.id}` }, `Open it on ${named.get("device")}.`)]);
  document.body.prepend(element("p", { id: "missing", className: "warn", role: "alert" },
    said, element("code", {}, wanted.get("case")), `${where}.`, ...links));
  scrollTo(0, 0);
}

function route() {
  const named = document.getElementById(location.hash.slice(1));
  const closed = openView;
  openView = named?.matches(".view") ? named : null;
  document.getElementById("missing")?.remove();
  document.title = reportTitle;
  if (openView) {
    const heading = openView.querySelector("h2");
    document.title = `${heading.textContent} · perfsuite`;
    openView.querySelectorAll("[data-runs]").forEach(drawRuns);
    heading.tabIndex = -1;
    heading.focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (closed && departure && location.hash === departure.hash) {
    departure.link.focus({ preventScroll: true });
    scrollTo(0, departure.scrolled);
  } else if (!named) {
    findView();
  }
}

function nearestPoint({ target, clientX, clientY }) {
  const points = [...target.closest(".plot")?.querySelectorAll("a:not([hidden])") ?? []];
  const distances = points.map((point) => {
    const { x, y, width, height } = point.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
  });
  return points[distances.lastIndexOf(Math.min(NEAR_PIXELS, ...distances))];
}

// The report is opened again at the address that it was left from.
function closeView() {
  location.hash = departure?.hash ?? "";
}

document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const clicked = event.target.closest("a");
  if (openView) {
    if (clicked?.matches(".view > a")) {
      event.preventDefault();
      closeView();
    }
    return;
  }
  if (!clicked && !getSelection().isCollapsed) return;
  const link = clicked ?? event.target.closest("tr")?.querySelector("a") ?? nearestPoint(event);
  if (!link?.matches("[href^='#case=']")) return;
  departure = { link, hash: location.hash, scrolled: scrollY };
  if (!clicked) location.hash = link.getAttribute("href");
});

// A plot is one stop for the Tab key, and the arrow keys go through its points from left to right.
function pointsOf(plot) {
  const across = (point) => parseFloat(point.querySelector("circle").getAttribute("cx"));
  return [...plot.querySelectorAll("a:not([hidden])")].sort((a, b) => across(a) - across(b));
}

function makeTabStop(plot, chosen = pointsOf(plot)[0]) {
  plot.querySelectorAll("a").forEach((point) => { point.tabIndex = point === chosen ? 0 : -1; });
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && openView) closeView();
  const plot = event.target.closest(".plot");
  if (!plot || !(event.key in STEPS) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const points = pointsOf(plot);
  points.at((points.indexOf(event.target) + STEPS[event.key]) % points.length).focus();
});

// A tooltip answers only to a mouse, so the point is also named under the plot.
for (const type of ["focusin", "mouseover"]) {
  document.addEventListener(type, ({ target }) => {
    const point = target.closest(".plot a");
    if (!point) return;
    const plot = point.closest(".plot");
    plot.nextElementSibling.textContent = point.textContent;
    makeTabStop(plot, point);
  });
}

addEventListener("hashchange", route);
document.addEventListener("DOMContentLoaded", route);
