// Tokens as chips, and the section on attention.

const { tokens } = data; // the labels of what is "read", and a translator's "source" and "written"
const outputSide = tokens.written ? "written" : "read";
const chosen = { position: tokens.written ? 0 : tokens.read.length - 1, source: 0 };
const looking = { kind: data.attention[0], layer: 0, head: 0 };

const direction = (side) => (data.leftward[side] ? "rtl" : "ltr");
const percent = (p) => `${(100 * p).toFixed(1)}%`;

/** A token that is lit to this strength, with a number under it. */
function litToken(token, strength, number, isHidden = false) {
  const look = { class: isHidden ? "token hidden" : "token", style: tint(strength) };
  return el("span", look, token, el("small", {}, number));
}

function tokenButtons(side, listeners) {
  return tokens[side].map((token, i) => button({ class: "token", ...listeners(i) }, token));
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

const queryName = () => (looking.kind.sides[0] === "source" ? "source" : "position");

function showKind(kind, choose) {
  const [layer, head] = kind === looking.kind ? [looking.layer, looking.head] : [0, 0];
  looking.kind = kind;
  const most = Math.max(...kind.layers.map((layer) => layer.heads.length));
  const rows = kind.layers.map(({ name, heads }, layer) => {
    const cells = heads.map((weights, head) => {
      const map = mapOf(weights, `${name}, head ${head + 1}`);
      return el("td", {}, button({ click: () => goToHead(layer, head) }, map));
    });
    return el("tr", {}, el("th", { scope: "row" }, name), cells);
  });
  const numbers = Array.from({ length: most }, (_, head) => el("th", {}, String(head + 1)));
  const room = byId("heads").parentElement.clientWidth - 70;
  byId("heads").style.setProperty("--size", `${Math.max(24, Math.min(96, room / most - 4))}px`);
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
  showHead(layer, head);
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
  map.onpointermove = (event) => {
    lightKeys(clamped(Math.floor(event.offsetY / side), tokens[sides[0]].length));
  };
  fill(
    "chart",
    el("span"),
    axis("columns", sides[1], side, "Columns: the keys, which are looked at"),
    axis("rows", sides[0], side, "Rows: the queries"),
    el("div", { id: "map" }, map, el("div", { class: "pointer" })),
  );
  lightKeys();
}

/** Its title and, where each has room, its tokens. */
function axis(kind, side, size, title) {
  const labels = size >= 11 && tokens[side].map((token) => el("bdi", {}, token));
  const ticks = el("div", { class: "ticks", style: `--size: ${size}px` }, labels);
  return el("div", { class: kind }, el("span", { class: "hint" }, title), ticks);
}

/** Scrolls the page, as little as it can, to have both the head and its map in view. */
function goToHead(layer, head) {
  showHead(layer, head);
  const { top, bottom } = byId("every-head").getBoundingClientRect();
  const hidden = Math.max(bottom, byId("chart").getBoundingClientRect().bottom) - innerHeight;
  const covered = top - document.querySelector("header").getBoundingClientRect().bottom;
  scrollBy(0, Math.min(covered, Math.max(0, hidden)));
}

function lightKeys(query = chosen[queryName()]) {
  const [queries, keys] = looking.kind.sides.map((side) => tokens[side]);
  const weights = looking.weights.slice(query * keys.length, (query + 1) * keys.length);
  const isHidden = (i) => looking.kind.sides[1] === "read" && i > query && !weights[i];
  const who =
    looking.kind.sides[0] === "written"
      ? ["To write ", ", the head looks at:"]
      : ["", " looks at:"];
  fill("keys-about", who[0], code(queries[query]), who[1]);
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
