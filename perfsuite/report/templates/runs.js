// Draws the runs of a case in a history when its view opens. A year of hundreds of cases would be
// too much markup, so the page holds each run's date and commit once, and each case's times.

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

function drawRuns(holder) {
  const shared = JSON.parse(document.getElementById("history").dataset.shared);
  const runs = JSON.parse(holder.dataset.runs).map(([run, gpu, note, ...times]) =>
    ({ ...shared.runs[run], ...shared.gpus[gpu], note: shared.notes[note], times }));
  delete holder.dataset.runs;
  // The call's time, and then the host's. Each has a plot and a column, if any run has it.
  const plots = [...holder.querySelectorAll(".dots")];
  const table = holder.querySelector("table");
  for (const run of runs) {
    const cell = (...content) => element("td", {}, ...content);
    const times = plots.map((_, index) => element("td", { className: "number" }, run.times[index] ?? "-"));
    const swatch = run.name === "-" ? "" : element("i", { className: `swatch ${run.tone}` });
    const others = [cell(run.commit), cell(swatch, run.name), cell(run.note), cell(run.file)];
    table.tBodies[0].prepend(element("tr", {}, cell(run.started), ...times, ...others));
  }
  enhance(table);
  plots.forEach((dots, index) => {
    const timed = runs.filter((run) => index < run.times.length);
    dots.append(...timed.map((run) => dotOf(run, run.times[index], dots.dataset, runs.length < 100 ? 3.5 : 2.5)));
  });
}

function dotOf(run, time, { low, high }, radius) {
  // One far outlier would flatten the rest, so it is drawn at the edge.
  const down = Math.min(Math.max(100 * (high - time) / (high - low), 0), 100);
  const said = [`${run.started} UTC`, run.commit, `${time} µs`, run.name, run.note];
  const title = shape("title", {}, said.filter((text) => text && text !== "-").join(", "));
  const tone = run.note.split("; ").includes("outlier") ? `${run.tone} inner` : run.tone;
  return shape("circle", { class: tone, r: radius, cx: `${run.across}%`, cy: `${down}%` }, title);
}
