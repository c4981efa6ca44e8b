// Tokens as chips, and the section on attention.

const { tokens } = data; // the labels of what is "read", and a translator's "source" and "written"
const outputSide = tokens.written ? "written" : "read";
const chosen = { position: tokens.written ? 0 : tokens.read.length - 1, source: 0 };
const looking = { kind: data.attention[0], layer: 0, head: 0, lastFor: {} };
const ESCAPE = /(⟨.*?⟩|\\x..|\\.)/; // as labels.py spells what would not show
const TICK = 11; // pixels that a label on an axis needs

const direction = (side) => (data.leftward[side] ? "rtl" : "ltr");
const percent = (p) => `${(100 * p).toFixed(1)}%`;

/** A token's text, which looks the same wherever it is. An escape always reads from the left. */
function spelt(token) {
  const parts = token.split(ESCAPE).map((x, i) => (i % 2 ? el("span", { dir: "ltr" }, x) : x));
  return el("bdi", {}, parts);
}

/** A token that is lit to this strength, with a number under it. */
function litToken(token, strength, number, isHidden = false) {
  const look = { class: isHidden ? "token hidden" : "token", style: tint(strength) };
  return el("span", look, spelt(token), el("small", {}, number));
}

function tokenButtons(side, listeners) {
  return tokens[side].map((token, i) => button({ class: "token", ...listeners(i) }, spelt(token)));
}

/** Marks one of a group of buttons, and makes it the group's only stop for the Tab key. */
function press(id, index) {
  const buttons = [...byId(id).querySelectorAll("button")];
  const hadFocus = buttons.includes(document.activeElement);
  buttons.forEach((each, i) => {
    Object.assign(each, { ariaPressed: i === index, tabIndex: i === index ? 0 : -1 });
  });
  if (hadFocus) buttons[index].focus({ preventScroll: true });
  return buttons[index];
}

function weightsOf(head) {
  const view = new DataView(bytesOf(head).buffer);
  return Array.from(
    { length: view.byteLength / 2 },
    (_, i) => view.getUint16(2 * i, true) / 0xffff,
  );
}

/** The square root lets small weights show. */
function mapOf(head, label) {
  return heatMap(weightsOf(head).map(Math.sqrt), tokens[looking.kind.sides[1]].length, label);
}

const queryName = (kind = looking.kind) => (kind.sides[0] === "source" ? "source" : "position");

/** Turns to a kind of attention that has a row for the chosen "source" or "position". */
function follow(name, choose) {
  const fitting = data.attention.find((kind) => queryName(kind) === name);
  const kind = looking.lastFor[name] ?? fitting;
  if (kind && kind !== looking.kind) showKind(kind, choose);
}

function showKind(kind, choose) {
  looking.kind = kind;
  looking.lastFor[queryName()] = kind;
  const most = Math.max(...kind.layers.map((layer) => layer.heads.length));
  const rows = kind.layers.map(({ name, heads }, layer) => {
    const cells = heads.map((weights, head) => {
      const map = mapOf(weights, `${name}, head ${head + 1}`);
      return el("td", {}, button({ click: () => goToHead(layer, head) }, map));
    });
    return el("tr", {}, el("th", { scope: "row" }, name), cells);
  });
  const numbers = Array.from({ length: most }, (_, head) => el("th", {}, String(head + 1)));
  byId("heads").style.setProperty("--size", `${sizeOfHeads(kind.layers.length, most)}px`);
  fill("heads", el("tr", {}, el("th", { scope: "row" }, "Head"), numbers), rows);

  const pointAt = (i) => ({
    click: () => choose({ [queryName()]: i }),
    pointermove: () => lightKeys(i),
  });
  fill("queries", tokenButtons(kind.sides[0], pointAt)).dir = direction(kind.sides[0]);
  byId("keys").dir = direction(kind.sides[1]);
  byId("kinds")
    .querySelectorAll("button")
    .forEach((each, i) => {
      each.ariaPressed = data.attention[i] === kind;
    });
  byId("chart").onclick = (event) => {
    if (event.target.matches("canvas")) choose({ [queryName()]: rowAt(event) });
  };
  showHead(looking.layer, looking.head);
}

/** As large as lets them all show at once, within limits. */
function sizeOfHeads(rows, columns) {
  const pane = byId("every-head");
  const width = pane.clientWidth - 70;
  const height = Number.parseFloat(getComputedStyle(pane).maxHeight) - 26;
  return Math.max(24, Math.min(96, width / columns - 4, height / rows - 4));
}

function rowAt({ offsetY, target: map }) {
  return clamped(Math.floor((offsetY / map.clientHeight) * map.height), map.height);
}

function showHead(layer, head) {
  const { layers, sides } = looking.kind;
  looking.layer = clamped(layer, layers.length);
  const { name, heads } = layers[looking.layer];
  looking.head = clamped(head, heads.length);
  looking.weights = weightsOf(heads[looking.head]);
  const before = layers.slice(0, looking.layer).flatMap((x) => x.heads).length;
  reveal(byId("every-head"), press("heads", before + looking.head));
  fill("head-name", `${name}, head ${looking.head + 1}`);

  const map = mapOf(heads[looking.head], "The chosen head’s attention");
  const side = Math.min(24, 280 / Math.max(map.width, map.height));
  map.style.width = `${side * map.width}px`;
  map.onpointermove = (event) => lightKeys(rowAt(event));
  fill(
    "chart",
    el("span"),
    axis("columns", sides[1], side, "Columns: the keys, which are looked at"),
    axis("rows", sides[0], side, "Rows: the queries"),
    el("div", { id: "map" }, map, el("div", { class: "pointer" })),
  );
  lightKeys();
}

/** Its title and its tokens. Where they do not all fit, it has every second or third. */
function axis(kind, side, size, title) {
  const stride = Math.ceil(TICK / size);
  const labels = tokens[side].map((token, i) => {
    return el("div", { class: "tick" }, i % stride === 0 && spelt(token));
  });
  const ticks = el("div", { class: "ticks", style: `--size: ${size}px` }, labels);
  return el("div", { class: kind }, el("span", { class: "hint" }, title), ticks);
}

/** Scrolls the page, as little as it can, to have these in view below the header. */
function bringIntoView(...elements) {
  const boxes = elements.map((element) => element.getBoundingClientRect());
  const header = document.querySelector("header").getBoundingClientRect();
  const above = Math.min(...boxes.map((box) => box.top)) - header.bottom - 4;
  const below = Math.max(...boxes.map((box) => box.bottom)) - innerHeight + 4;
  scrollBy(0, Math.min(above, Math.max(0, below)));
}

function goToHead(layer, head) {
  showHead(layer, head);
  bringIntoView(byId("every-head"), byId("chart"));
}

function lightKeys(query = chosen[queryName()]) {
  const [queries, keys] = looking.kind.sides.map((side) => tokens[side]);
  const weights = looking.weights.slice(query * keys.length, (query + 1) * keys.length);
  const isHidden = (i) => looking.kind.sides[1] === "read" && i > query && !weights[i];
  const who =
    looking.kind.sides[0] === "written"
      ? ["To write ", ", the head looks at:"]
      : ["", " looks at:"];
  fill("keys-about", who[0], code(spelt(queries[query])), who[1]);
  fill(
    "keys",
    weights.map((x, i) => litToken(keys[i], Math.sqrt(x), x.toFixed(2), isHidden(i))),
  );
  press("queries", query);
  const pointer = byId("map").lastChild;
  pointer.style.top = `${(100 * query) / queries.length}%`;
  pointer.style.height = `${100 / queries.length}%`;
}

function setUpAttention(choose) {
  if (data.attention.length > 1) {
    fill(
      "kinds",
      data.attention.map((kind) => button({ click: () => showKind(kind, choose) }, kind.title)),
    );
  }
  const moveQuery = (step) => {
    const forward = data.leftward[looking.kind.sides[0]] ? -step : step;
    choose({ [queryName()]: chosen[queryName()] + forward });
  };
  onKeys(byId("queries"), { ArrowLeft: () => moveQuery(-1), ArrowRight: () => moveQuery(1) });
  onKeys(byId("heads"), {
    ArrowLeft: () => goToHead(looking.layer, looking.head - 1),
    ArrowRight: () => goToHead(looking.layer, looking.head + 1),
    ArrowUp: () => goToHead(looking.layer - 1, looking.head),
    ArrowDown: () => goToHead(looking.layer + 1, looking.head),
  });
  byId("queries").onpointerleave = byId("chart").onpointerleave = () => lightKeys();
  darkness.onchange = () => showKind(looking.kind, choose);
  showKind(looking.kind, choose);
}
