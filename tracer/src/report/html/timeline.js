// The timeline: live memory stacked by op, under the line of resident memory.

const LAYER_COLOURS = ["#4c7fe0", "#e8833a", "#3fa776", "#c85fb0", "#d4b030", "#3aaec4", "#d9574e", "#8b93a3"];
const AXIS = 78;

function timeAt(edges, event) {
  const box = byId("timeline").getBoundingClientRect();
  const share = (event.clientX - box.left - AXIS) / (box.width - AXIS);
  return edges[0] + share * (edges.at(-1) - edges[0]);
}

/** What is taken off the resident line, so that memory from before the attach does not dwarf the rest. */
function baseline(rows) {
  const resident = rows.map((row) => row[1]).filter(Boolean);
  const [first, most] = [resident[0] ?? 0, Math.max(0, ...resident)];
  return first > most / 3 ? first : 0;
}

/** The first round number of seconds, minutes, hours or days that is at least `least` seconds. */
function roundTime(least) {
  const unit = [86400, 3600, 60].find((unit) => least > unit / 2) ?? 1;
  const power = 10 ** Math.floor(Math.log10(least / unit));
  return unit * power * [1, 2, 5, 10].find((times) => unit * power * times >= least);
}

function drawTimeline({ timeline: { layers, rows }, flames: { edges }, report }, range) {
  const canvas = byId("timeline");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const colour = (name) => getComputedStyle(canvas).getPropertyValue(name);
  const stacked = (row, count) => row.slice(2, 2 + count).reduce((a, b) => a + b, 0);
  const base = baseline(rows);
  const most = Math.max(1024, ...rows.map((row) => Math.max(row[1] - base, stacked(row, layers.length))));
  const [start, length] = [edges[0], edges.at(-1) - edges[0] || 1];
  const x = (time) => AXIS + ((time - start) / length) * (width - AXIS);
  const y = (value) => height - 20 - (value / most) * (height - 30);
  const line = (points, stroke, thickness) => {
    pen.beginPath();
    points.forEach((point) => pen.lineTo(...point));
    Object.assign(pen, { strokeStyle: colour(stroke), lineWidth: thickness });
    pen.stroke();
  };
  Object.assign(pen, { font: "12px system-ui, sans-serif", fillStyle: colour("--soft"), textAlign: "right" });
  for (let value = 0, step = 2 ** Math.ceil(Math.log2(most / 5)); value <= most; value += step) {
    line([[AXIS, y(value)], [width, y(value)]], "--line", 1);
    pen.fillText(bytes(value), AXIS - 8, y(value) + 4);
  }
  const step = roundTime(length / 8);
  for (let part = Math.floor(start / step) + 1; part * step <= start + length; part++) {
    pen.fillText(seconds(part * step), x(part * step), height - 4);
  }
  for (let count = layers.length; count > 0; count--) {
    pen.beginPath();
    pen.moveTo(x(start), y(0));
    rows.forEach((row) => pen.lineTo(x(row[0]), y(stacked(row, count))));
    pen.lineTo(width, y(0));
    pen.fillStyle = LAYER_COLOURS[count - 1];
    pen.fill();
  }
  line(rows.filter((row) => row[1]).map((row) => [x(row[0]), y(Math.max(0, row[1] - base))]), "--ink", 1.5);
  for (const [marks, stroke] of [[report.snapshots, "--line"], [report.incidents, "--bad"]]) {
    marks.forEach((mark) => line([[x(mark.seconds) - 1, 0], [x(mark.seconds) - 1, y(0)]], stroke, 2));
  }
  if (range) {
    Object.assign(pen, { fillStyle: colour("--accent"), globalAlpha: 0.2 });
    pen.fillRect(x(edges[range[0]]), 0, x(edges[range[1]]) - x(edges[range[0]]), y(0));
  }
}

function drawLegend({ layers, rows }, row) {
  const base = baseline(rows);
  const keys = [base ? `resident above the initial ${bytes(base)}` : "resident", ...layers].map((name, at) => {
    const [key, swatch] = [element("span", row ? `${name}: ${bytes(at || !row[1] ? row[1 + at] : row[1] - base)}` : name), element("i")];
    swatch.style.background = at ? LAYER_COLOURS[at - 1] : "var(--ink)";
    key.prepend(swatch);
    return key;
  });
  byId("legend").replaceChildren(...keys);
}

/** Calls `onRange` with buckets [from, to) as the pointer drags, or with null after a click. */
function watchTimeline({ timeline, flames: { edges } }, onRange) {
  const nearest = (times, time) =>
    times.reduce((best, own, at) => (Math.abs(own - time) < Math.abs(times[best] - time) ? at : best), 0);
  const times = timeline.rows.map((row) => row[0]);
  let anchor = null;
  const update = (event) => {
    const edge = nearest(edges, timeAt(edges, event));
    onRange(edge === anchor ? null : [Math.min(edge, anchor), Math.max(edge, anchor)]);
  };
  const canvas = byId("timeline");
  canvas.onpointerdown = (event) => (anchor = nearest(edges, timeAt(edges, event)));
  canvas.onpointerleave = () => drawLegend(timeline);
  canvas.onpointermove = (event) => {
    drawLegend(timeline, timeline.rows[nearest(times, timeAt(edges, event))]);
    if (anchor !== null) update(event);
  };
  addEventListener("pointerup", (event) => {
    if (anchor !== null) update(event);
    anchor = null;
  });
}
