// The flamegraph: values for a view and a range of time, summed into a tree and drawn root first.

const HUES = { python: 205, java: 140, jit: 170, interpreter: 55, cut: 0 };

/** Each leaf's value. A range [from, to) counts only the blocks that were allocated in it. */
function leafValues(flames, view, range) {
  const values = new Float64Array(flames.leaves.length);
  const each = (flat, width, visit) => {
    for (let at = 0; at < flat.length; at += width) visit(flat[at], flat[at + width - 1], flat[at + 1], flat[at + 2]);
  };
  if (!range) {
    each(flames.views.find(([name]) => name === view)[1], 2, (leaf, value) => (values[leaf] = value));
    return values;
  }
  const [from, to] = range;
  const inside = (bucket) => bucket >= from && bucket < to;
  const timed = { cpu: [flames.onCpu], wall: [flames.onCpu, flames.offCpu], freed: flames.freedBy && [flames.freedBy] };
  if (timed[view]) {
    for (const flat of timed[view]) each(flat, 3, (leaf, value, bucket) => inside(bucket) && (values[leaf] += value));
    return values;
  }
  let last = to - 1;
  if (view === "peak") {
    const change = new Float64Array(flames.edges.length + 1);
    each(flames.lives, 4, (_, bytes, born, gone) => inside(born) && ((change[born] += bytes), (change[gone] -= bytes)));
    for (let bucket = from, held = 0, most = 0; bucket < to; bucket++) {
      held += change[bucket];
      if (held > most) [most, last] = [held, bucket];
    }
  }
  each(flames.lives, 4, (leaf, bytes, born, gone) => {
    const counts = view === "allocated" || (view === "freed" ? gone < to : born <= last && gone > last);
    if (inside(born) && counts) values[leaf] += bytes;
  });
  return values;
}

function buildTree(flames, values, { op, managed }) {
  const count = flames.nodes.length / 2;
  const totals = new Float64Array(count);
  flames.leaves.forEach(([node, own], leaf) => (op < 0 || own === op) && (totals[node] += values[leaf]));
  for (let node = count - 1; node > 0; node--) totals[flames.nodes[2 * node]] += totals[node];
  const drawn = [{ name: 0, total: totals[0], children: new Map(), parent: null }];
  for (let node = 1; node < count; node++) {
    if (!totals[node]) continue;
    const [parent, name] = [drawn[flames.nodes[2 * node]], flames.nodes[2 * node + 1]];
    drawn[node] = parent;
    if (managed && !["python", "java"].includes(flames.names[name][2])) continue;
    if (!parent.children.has(name)) parent.children.set(name, { name, total: 0, children: new Map(), parent });
    drawn[node] = parent.children.get(name);
    drawn[node].total += totals[node];
  }
  return drawn[0];
}

/** The value under the frames that match, each stack counted once. */
function matchedTotal(root, matches) {
  let sum = 0;
  for (const work = [...root.children.values()]; work.length; ) {
    const node = work.pop();
    if (matches[node.name]) sum += node.total;
    else for (const child of node.children.values()) work.push(child);
  }
  return sum;
}

function drawFlame(flames, focus, matches, { onZoom, onHover }) {
  const frames = document.createDocumentFragment();
  let deepest = 0;
  const place = (node, left, width, depth) => {
    const [short, , language] = flames.names[node.name];
    const frame = element("div", width > 0.02 ? short : "", matches[node.name] ? "match" : "");
    const hue = HUES[language] ?? 14 + ((node.name * 7) % 26);
    frame.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${19 * depth}px;--hue:${hue}`;
    frame.onclick = () => onZoom(node);
    frame.onmouseenter = () => onHover(node);
    deepest = Math.max(deepest, depth);
    return frames.appendChild(frame);
  };
  const above = [];
  for (let node = focus.parent; node; node = node.parent) above.unshift(node);
  above.splice(1, Math.max(0, above.length - 4));
  above.forEach((node, depth) => place(node, 0, 1, depth).classList.add("above"));
  // Breadth first, so that a huge graph loses only its deepest frames until it is zoomed.
  const work = focus.total ? [[focus, 0, above.length]] : [];
  for (let at = 0; at < Math.min(work.length, 8000); at++) {
    let [node, left, depth] = work[at];
    place(node, left, node.total / focus.total, depth);
    for (const child of [...node.children.values()].sort((a, b) => b.total - a.total)) {
      if (child.total / focus.total < 0.002) break;
      work.push([child, left, depth + 1]);
      left += child.total / focus.total;
    }
  }
  byId("flame").replaceChildren(focus.total ? frames : "Nothing in this view.");
  byId("flame").style.height = `${19 * (deepest + 1)}px`;
}
