// The graph as boxes in rows, with the inputs at the top. An item is a node or a fold.

const BOX = { width: 138, height: 44, across: 12, down: 30 };
const FRAME = { top: 26, bottom: 10, inset: 7 };
const LONGEST_ROW = 8; // boxes
const LANE = 8; // between the long edges that run down the sides

const { nodes, folds } = data; // the nodes are in the order of the walk
const whole = folds[0];

/** Links the recorded lists into a tree of folds, and a graph of nodes. */
function link() {
  for (const fold of folds) Object.assign(fold, { children: [], nodes: [], open: fold === whole });
  nodes.forEach((node, step) => {
    Object.assign(node, { step, order: -step, uses: [], nodes: [node] });
  });
  for (const item of [...folds.slice(1), ...nodes]) {
    item.parent = folds[item.fold];
    item.parent.children.push(item);
  }
  for (const node of nodes) {
    node.edges = node.inputs.filter((input) => "node" in input);
    for (const edge of node.edges) {
      Object.assign(edge, { source: nodes[edge.node], user: node });
      edge.source.uses.push(edge);
    }
    for (const fold of foldsAround(node)) fold.nodes.push(node);
  }
  // A leaf may be as old as the model. It is drawn just before its first use.
  for (const leaf of nodes.filter((node) => !node.inputs.length && node.uses.length)) {
    leaf.order = leaf.uses.at(-1).user.order - 0.5;
  }
  for (const fold of folds) {
    fold.step = fold.nodes[0].step;
    fold.order = fold.nodes[0].order;
    const isOutside = ({ user }) => !foldsAround(user).includes(fold);
    fold.outputs = fold.nodes.filter(({ uses }) => !uses.length || uses.some(isOutside));
  }
  for (const fold of folds) fold.children.sort((a, b) => a.order - b.order);
}

/** Outermost first. */
const foldsAround = (item) => (item.parent ? [...foldsAround(item.parent), item.parent] : []);
const shownAs = (node) => foldsAround(node).find((fold) => !fold.open) ?? node;
const shownIn = (fold) => fold.children.flatMap((item) => (item.open ? shownIn(item) : item));

/** Its name, less the path of the module that it is drawn inside. */
function shortName(item) {
  const [name, prefix] = [item.label, `${item.parent.path}.`];
  return name.startsWith(prefix) ? name.slice(prefix.length) : name;
}

/** The edges between the items that show. Those into a fold are merged, one from each source. */
function shownEdges() {
  const edges = [];
  for (const to of shownIn(whole)) {
    const sources = to.nodes.flatMap((node) => node.edges.map((edge) => shownAs(edge.source)));
    const kept = to.children ? [...new Set(sources)].filter((from) => from !== to) : sources;
    to.sources = kept;
    edges.push(...kept.map((from, i) => ({ from, to, port: (i + 1) / (kept.length + 1) - 0.5 })));
  }
  return edges;
}

/** Rows for a run of items in one fold. Each goes as low as it can, above all that use it. */
function rowsOf(run) {
  const [levels, heights] = [[], new Map(run.map((item) => [item, 0]))];
  for (const item of run.toReversed()) {
    for (const source of item.sources.filter((x) => heights.has(x))) {
      heights.set(source, Math.max(heights.get(source), heights.get(item) + 1));
    }
    levels[heights.get(item)] ??= [];
    levels[heights.get(item)].unshift(item);
  }
  const rows = [];
  levels.forEach((level, height) => {
    const wanted = (levels[height - 1] ?? []).flatMap((user) => user.sources);
    level.sort((a, b) => wanted.indexOf(a) - wanted.indexOf(b)); // so that few edges cross
    for (let i = 0; i < level.length; i += LONGEST_ROW)
      rows.unshift(level.slice(i, i + LONGEST_ROW));
  });
  return rows;
}

/** Gives each item its place, and each open fold its top and bottom. Returns the rows. */
function arrange() {
  const rows = [];
  let y = 16;
  function place(run) {
    for (const row of rowsOf(run.splice(0))) {
      row.forEach((item, i) => {
        const x = (i - (row.length - 1) / 2) * (BOX.width + BOX.across);
        Object.assign(item, { x, y, row: rows.length });
      });
      rows.push(row);
      y += BOX.height + BOX.down;
    }
  }
  function arrangeFold(fold) {
    const run = [];
    for (const item of fold.children) {
      if (item.open) {
        place(run);
        item.top = y - 8;
        y += FRAME.top - 8;
        arrangeFold(item);
        item.bottom = y - BOX.down + FRAME.bottom;
        y += FRAME.bottom;
      } else run.push(item);
    }
    place(run);
  }
  arrangeFold(whole);
  whole.bottom = y + 10;
  return rows;
}

/** Gives each edge its path. One that skips a row goes round by a lane at the side. */
function route(edges, rows) {
  const reach = rows.map((row) => row.at(-1).x + BOX.width / 2);
  const taken = { "-1": [], 1: [] }; // for each side, the edges in each lane
  const overlap = (a, b) => a.from !== b.from && a.from.row < b.to.row && b.from.row < a.to.row;
  let widest = Math.max(...reach);
  for (const edge of edges) {
    const { from, to } = edge;
    const [x1, y1, x2, y2] = [from.x, from.y + BOX.height, to.x + edge.port * BOX.width, to.y];
    edge.path = `M${x1} ${y1}v8C${x1} ${y1 + 20} ${x2} ${y2 - 14} ${x2} ${y2}`;
    if (to.row === from.row + 1) continue;
    const side = Math.sign(from.x) || Math.sign(x2) || 1;
    let lane = taken[side].findIndex((others) => !others.some((other) => overlap(edge, other)));
    if (lane < 0) lane = taken[side].push([]) - 1;
    taken[side][lane].push(edge);
    const out = Math.max(...reach.slice(from.row + 1, to.row)) + LANE * (lane + 1.5);
    const [x, gap] = [side * out, 11 + 3 * (lane % 3)];
    const turn = (a, b) => Math.max(-5, Math.min(5, (b - a) / 2));
    edge.path = `M${x1} ${y1}v${gap - 5}q0 5 ${turn(x1, x)} 5H${x - turn(x1, x)}
      q${turn(x1, x)} 0 ${turn(x1, x)} 5V${y2 - gap}q0 5 ${turn(x, x2)} 5H${x2 - turn(x, x2)}
      q${turn(x, x2)} 0 ${turn(x, x2)} 5V${y2}`;
    widest = Math.max(widest, out);
  }
  return widest;
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** The end of a name says the most about it. */
function clipped(text, most) {
  const end = [...text].slice(1 - most).join("");
  return text.length > most ? `…${end.replace(/^\./, "")}` : text;
}

function drawBox(item, onClick) {
  const isLeaf = item.inputs?.length === 0;
  const { width, height } = BOX;
  const outline = { x: -width / 2, width, height, rx: isLeaf ? height / 2 : 6 };
  item.detail = svg("text", { y: 35, class: "small" });
  item.box = svg(
    "g",
    { transform: `translate(${item.x} ${item.y})`, click: () => onClick(item) },
    svg("title", {}, item.label, "children" in item && ": click twice to open it"),
    "children" in item && svg("rect", { ...outline, transform: "translate(3 -3)" }),
    svg("rect", outline),
    svg("text", { y: 19 }, item.children ? "⊞ " : "", clipped(shortName(item), 15)),
    item.detail,
  );
  return item.box;
}

function drawFrame(fold, reach, onClick) {
  const x = -reach + FRAME.inset * foldsAround(fold).length;
  const name = `⊟ ${clipped(shortName(fold), 20)}`;
  return svg(
    "g",
    { class: "frame" },
    svg("rect", { x, y: fold.top, width: -2 * x, height: fold.bottom - fold.top, rx: 8 }),
    svg("text", { x: x + 7, y: fold.top + 16, click: () => onClick(fold) }, name),
  );
}

function arrowhead(id, colour) {
  const place = { refX: 4, refY: 2.5, markerWidth: 5, markerHeight: 5 };
  const head = svg("path", { d: "M0 0L4.5 2.5L0 5Z", fill: `var(--${colour})` });
  return svg("marker", { id, orient: "auto-start-reverse", ...place }, head);
}

/** Draws what shows now, and returns its edges. */
function drawGraph(onClick) {
  const room = byId("graph").clientWidth;
  const edges = shownEdges();
  const rows = arrange();
  const frames = folds.slice(1).filter((x) => [x, ...foldsAround(x)].every((fold) => fold.open));
  const depth = Math.max(0, ...frames.map((fold) => foldsAround(fold).length));
  const reach = route(edges, rows) + 10 + FRAME.inset * depth;
  const scale = Math.max(0.7, Math.min(1, room / (2 * reach)));
  const size = { width: 2 * reach * scale, height: whole.bottom * scale };
  for (const edge of edges) edge.line = svg("path", { d: edge.path });
  const drawing = svg(
    "svg",
    { viewBox: `${-reach} 0 ${2 * reach} ${whole.bottom}`, "aria-hidden": true, ...size },
    [arrowhead("arrives", "accent"), arrowhead("leaves", "warm")],
    edges.map((edge) => edge.line),
    frames.map((fold) => drawFrame(fold, reach, onClick)),
    rows.flat().map((item) => drawBox(item, onClick)),
  );
  fill("graph", drawing);
  return edges;
}
