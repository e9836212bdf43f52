// Fills the page. Names come from the job, so they go into text nodes and nowhere else.

const byId = (id) => document.getElementById(id);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function bytes(value) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, Math.abs(value))) / 10));
  const digits = { minimumFractionDigits: power ? 1 : 0, maximumFractionDigits: power ? 1 : 0, roundingMode: "halfEven" };
  return `${(value / 1024 ** power).toLocaleString("en", digits)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

function seconds(value) {
  const units = [[172800, 86400, "days"], [7200, 3600, "h"], [120, 60, "min"], [1, 1, "s"], [1e-3, 1e-3, "ms"]];
  const [, size, unit] = units.find(([least]) => value >= least) ?? [0, 1e-6, "µs"];
  return value ? `${Number((value / size).toPrecision(3))} ${unit}` : "0 s";
}

const count = (value) => value.toLocaleString("en");

function section(title) {
  const made = byId("tables").appendChild(element("section"));
  made.append(element("h2", title));
  return made;
}

/** A column is [title, key or function, format]; one with no format is text. */
function table(title, rows, columns) {
  if (!rows?.length) return;
  const made = section(title).appendChild(element("table"));
  const [head, body] = [made.createTHead().insertRow(), made.createTBody()];
  const read = (row, key) => (typeof key === "function" ? key(row) : row[key]);
  const cell = (row, [, key, format]) => {
    const value = read(row, key);
    return element("td", value == null ? "" : (format ?? String)(value), format ? "" : "text");
  };
  const fill = () => {
    body.replaceChildren();
    for (const row of rows.slice(0, 200)) body.insertRow().append(...columns.map((column) => cell(row, column)));
  };
  for (const [name, key, format] of columns) {
    const heading = head.appendChild(element("th", name, format ? "" : "text"));
    heading.onclick = () => {
      const descending = heading.ariaSort ? heading.ariaSort === "ascending" : Boolean(format);
      for (const other of head.children) other.ariaSort = null;
      heading.ariaSort = descending ? "descending" : "ascending";
      const order = (a, b) => (format ? (a ?? 0) - (b ?? 0) : String(a).localeCompare(String(b)));
      rows.sort((a, b) => (descending ? -1 : 1) * order(read(a, key), read(b, key)));
      fill();
    };
  }
  fill();
  if (rows.length > 200) made.after(element("small", `The first 200 of ${count(rows.length)} rows, in the order chosen.`));
}

function finding(found, figure, open) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [picture, line, most] = [svg("svg"), svg("polyline"), Math.max(1, ...found.outline)];
  const points = found.outline.map((value, at) => `${(80 * (at + 1)) / found.outline.length},${19 - (18 * value) / most}`);
  line.setAttribute("points", `0,19 ${points.join(" ")}`);
  picture.style.cssText = "width:80px;height:20px";
  picture.append(line);
  const [details, summary] = [Object.assign(element("details"), { open }), element("summary")];
  summary.append(element("b", figure), picture, found.place);
  const who = found.processes.map(({ pid, rank }) => `pid ${pid}${rank == null ? "" : ` (rank ${rank})`}`).slice(0, 8);
  const facts = `${bytes(found.live_bytes)} of ${found.kind} in ${who.join(", ")}. ${found.evidence}`;
  details.append(summary, element("p", facts), element("pre", found.stack));
  return details;
}

function showVerdict({ report: { verdict, quality, heap, incidents, suspects, resident }, subject, estimate }) {
  document.title = `trace: ${subject}`;
  byId("subject").textContent = subject;
  const deaths = incidents.filter((one) => one.cause !== "dump").slice(0, 3);
  const warnings = quality.notes.filter((note) => note.severity !== "info").map((note) => note.text);
  byId("verdict").className = `${verdict.result} ${deaths.length ? "died" : ""}`;
  byId("verdict").append(
    ...deaths.map((one) => element("h1", one.summary)),
    element("h1", verdict.summary[0].toUpperCase() + verdict.summary.slice(1)),
    ...[...verdict.alerts, ...verdict.advice].map((text) => element("p", text)),
    ...warnings.concat(estimate ?? []).map((text) => element("p", text, "warning")),
  );
  const seen = verdict.result !== "unknown" || heap.total_allocations > 0;
  for (const [name, value] of [
    ["Live at the end", seen && bytes(heap.current_live_bytes)],
    ["Peak", seen && bytes(heap.peak_live_bytes)],
    [quality.mode === "pages" ? "Pages taken" : "Allocations", seen && count(heap.total_allocations)],
    ["Resident", resident && bytes(resident.after_bytes)],
    ["Time to the limit", verdict.seconds_to_limit != null && seconds(verdict.seconds_to_limit)],
  ]) {
    if (value) byId("figures").appendChild(element("div")).append(element("small", name), element("b", value));
  }
  byId("suspects").hidden = !suspects.length;
  byId("suspects").append(...suspects.slice(0, 10).map((one, at) => finding(one, `${bytes(one.bytes_per_second)}/s`, !at)));
}

function showTables({ report, moreIncidents }) {
  for (const one of report.incidents) section(one.summary).append(element("pre", one.text));
  if (moreIncidents) section(`${count(moreIncidents)} more incidents`).append(element("p", "trace report --json has them all."));
  const totals = [["Live", "current_live_bytes", bytes], ["Blocks", "current_live", count], ["Peak", "peak_live_bytes", bytes],
    ["Allocated", "total_bytes_allocated", bytes], ["Calls", "total_allocations", count]];
  const share = (language) => [(op) => op.bytes_by_caller[language] / (op.total_bytes_allocated || 1), (part) => `${Math.round(100 * part)}%`];
  table("Ops", report.ops, [["Op", "name"], ...totals, ["From Python", ...share("python")], ["From Java", ...share("java")]]);
  table("Processes", report.processes, [["Process", "name"], ["PID", "pid", String], ["Rank", "rank", String], ...totals,
    ["Resident", (process) => process.resident?.after_bytes, bytes], ["State", "state"]]);
  table("Kinds", report.kinds, [["Kind", (kind) => kind.name + (kind.in_total ? "" : " (not in the total)")], ...totals]);
  const causes = Object.entries({
    before: "There at the start", live_allocations: "Live allocations", allocator_free: "Free, but held by the allocator",
    mappings: "Direct mappings", shared: "Shared pages", file: "File pages", unexplained: "Unexplained", after: "There at the end",
    copy_on_write: "Of which copied from the parent",
  }).map(([key, name]) => ({ name, size: report.resident?.[`${key}_bytes`] }));
  table("Resident memory", causes.filter((cause) => cause.size), [["Part", "name"], ["Size", "size", bytes]]);
  if (report.not_suspects.length) {
    section("Large, but not suspects").append(...report.not_suspects.slice(0, 8).map((one) => finding(one, bytes(one.live_bytes), false)));
  }
  table("Suppressed", report.suppressed.patterns, [["Pattern", "pattern"], ["Live", "bytes", bytes], ["Blocks", "count", count]]);
  table("Windows of time", report.heap.total_allocations ? report.windows : [], [["From", "from_seconds", seconds], ["To", "to_seconds", seconds],
    ["Allocated", "allocated_bytes", bytes], ["Still live", "still_live_bytes", bytes]]);
  for (const [name, profile] of [["CPU", report.cpu], ["Wall", report.wall]]) {
    table(`${name} time by function`, profile?.functions, [["Function", "short_name"], ["Own", "own_seconds", seconds], ["Cumulative", "cumulative_seconds", seconds]]);
    table(`${name} time by thread`, profile?.threads, [["Thread", "name"], ["TID", "tid", String], ["Time", "seconds", seconds]]);
  }
  const times = Object.entries({ Total: "total", Median: "p50", p90: "p90", p99: "p99", Longest: "max" });
  table("Spans", report.spans, [["Name", "name"], ["Calls", "count", count], ...times.map(([name, key]) => [name, `${key}_seconds`, seconds])]);
  const counters = (span) => Object.entries(span.counters)
    .map(([name, value]) => `${name} ${count(value)}${span.scaled_counters.includes(name) ? " (scaled)" : ""}`).join(", ");
  table("Slowest calls", report.slowest_spans, [["Name", "name"], ["Duration", "duration_seconds", seconds], ["Start", "start_seconds", seconds],
    ["Kept", "kept_bytes", bytes], ["Thread", "thread"], ["Counters", counters]]);
  table("Notes", report.quality.notes, [["Note", "text"]]);
}

function showGraphs(data) {
  const { flames } = data;
  const tells = ([name, values]) => values.length && !(name === "live" && data.endsEmpty);
  const state = { view: (flames.views.find(tells) ?? flames.views[0])?.[0], range: null };
  const amount = (value) => (["cpu", "wall"].includes(state.view) ? seconds(value / 1e9) : bytes(value));
  const share = (value) => `${amount(value)} (${((100 * value) / (state.root.total || 1)).toFixed(1)}%)`;
  const draw = (focus) => {
    state.focus = focus;
    const sought = byId("search").value.toLowerCase();
    const matches = flames.names.map(([, whole], at) => at && sought && whole.toLowerCase().includes(sought));
    byId("matched").textContent = sought && `${share(matchedTotal(state.root, matches))} matched`;
    const onHover = (node) => (byId("hovered").textContent = `${share(node.total)}  ${flames.names[node.name][1]}`);
    drawFlame(flames, focus, matches, { onZoom: draw, onHover });
  };
  const refresh = () => {
    const { view, range } = state;
    drawTimeline(data, range);
    byId("whole").hidden = !range;
    byId("range").textContent = range
      ? `${seconds(flames.edges[range[0]])} to ${seconds(flames.edges[range[1]])}: only what was allocated then is drawn below`
      : "Drag across it to narrow the flamegraph";
    byId("flames").hidden = !view;
    if (!view) return;
    for (const button of byId("views").children) button.ariaPressed = button.textContent === view;
    state.root = buildTree(flames, leafValues(flames, view, range), { op: Number(byId("op").value), managed: byId("managed").checked });
    byId("total").textContent = `${view}: ${amount(state.root.total)}`;
    draw(state.root);
  };
  const change = (changes) => (Object.assign(state, changes), refresh());
  for (const [view] of flames.views) byId("views").appendChild(element("button", view)).onclick = () => change({ view });
  const ops = [...new Set(flames.leaves.map(([, op]) => op))].map((op) => new Option(flames.ops[op], op));
  byId("op").append(new Option("All ops", -1), ...ops.sort((a, b) => a.text.localeCompare(b.text)));
  byId("op").onchange = byId("managed").onchange = refresh;
  byId("search").oninput = () => draw(state.focus);
  byId("whole").onclick = () => change({ range: null });
  byId("theme").onclick = () => (document.documentElement.classList.toggle("dark"), drawTimeline(data, state.range));
  onresize = () => drawTimeline(data, state.range);
  watchTimeline(data, (range) => String(range) !== String(state.range) && change({ range }));
  drawLegend(data.timeline);
  refresh();
}

async function main() {
  document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
  const text = atob(byId("data").textContent);
  const packed = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  const data = await new Response(new Response(packed).body.pipeThrough(new DecompressionStream("gzip"))).json();
  showVerdict(data);
  showTables(data);
  showGraphs(data);
}

const ready = main().catch((error) => byId("verdict").append(element("p", `The page failed to load: ${error}`, "warning")));
