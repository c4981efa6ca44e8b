// Stepping through the recorded walk. A closed fold is one step.

const OPEN_UP_TO = 30; // boxes, when the page opens
const MOST_CARDS = 12; // in one row

let stops = []; // the items that show, in the order of the walk
let edges = [];
let now = nodes[0];

const hint = (...words) => el("p", { class: "hint" }, words);
const row = (...cards) => el("div", { class: "row" }, cards);
const term = (sign, figure) => el("div", { class: "term" }, sign, figure);
const part = (kind, title, ...content) => el("div", { class: kind }, el("h3", {}, title), content);
const beside = (words, ...cards) => {
  return el("div", { class: "row top" }, el("div", { class: "wide" }, words), cards);
};
const nameOf = (node) => {
  const shown = shownAs(node);
  return [code(node.label), shown !== node && [" in ", code(shown.label)]];
};
const isSingle = (item) => sizeOf(item.nodes[0].shape) === 1;

function firstFew(things, draw) {
  const rest = things.length - MOST_CARDS;
  return [things.slice(0, MOST_CARDS).map(draw), rest > 0 && hint(`and ${rest} more`)];
}

// What a step shows

function constantOf({ constant, name }) {
  const array = data.arrays[constant];
  return name ?? (array?.shape.length === 0 ? rounded(array.numbers[0]) : "constant");
}

function formulaOf({ label, op, inputs }) {
  const call = `${op}(${inputs.map((x) => x.source?.label ?? constantOf(x)).join(", ")})`;
  if (!inputs.length) return label;
  return label === op ? call : `${label} = ${call}`;
}

function foldButton({ parent }) {
  return parent !== whole && button({ click: () => toggle(parent) }, `Fold ${parent.label}`);
}

function madeAt({ line }, id = "line") {
  if (!line) return false;
  const [before, made, after] = line.parts;
  const text = made !== "" && el("pre", { id }, before, el("mark", {}, made), after);
  return [hint("Made at ", line.where), text];
}

function arriving(node, title) {
  const { uses } = node;
  const total = card(node.grad, "gradient of ", nameOf(node));
  if (!uses.length) {
    const start = isSingle(node) ? "1." : "ones, which gives the gradients of this Tensor’s sum.";
    return part("arriving", title, hint(`The walk starts here, with ${start}`), row(total));
  }
  if (uses.length === 1) {
    return part("arriving", title, hint("It comes from ", nameOf(uses[0].user), "."), row(total));
  }
  const shares = firstFew(uses, (use, i) => {
    return term(i > 0 && "+", card(use.share, "from ", nameOf(use.user)));
  });
  const adds = [nameOf(node), ` was used ${uses.length} times, so its gradients `];
  const why = el("p", {}, adds, el("b", {}, "add up"), ".");
  return part("arriving", title, why, row(shares, term("=", total)));
}

const DROPS_AXES = `This is the second half of a sum, a mean, a maximum or a minimum. The step above it
  keeps each reduced axis at length 1, and this one drops those axes.`;
const dropsAxes = ({ op, edges }) => op === "reshape" && edges[0].source.op.startsWith("reduce_");

function ruleOf(node) {
  const rule = data.rules[node.rule];
  if (!rule) return part("rule", "2. The rule", hint("Its source could not be read."));
  const [first, last] = rule.pullback ?? [];
  const lines = rule.lines.map((text, i) => {
    if (!(i >= first && i <= last)) return `${text}\n`;
    const start = Math.max(0, text.search(/\S/), i === first ? text.indexOf("lambda") : 0);
    return [text.slice(0, start), el("mark", {}, text.slice(start)), "\n"];
  });
  const about = rule.pullback ? ". The marked code is its pullback, which runs now." : ".";
  const kept = node.kept.map(([name, array]) => card(array, "it kept ", code(name)));
  const off = code("mt.use_kernels");
  return part(
    "rule",
    "2. The rule",
    node.kernel && hint("A kernel ran here, and not this code, because of ", off, "."),
    dropsAxes(node) && hint(DROPS_AXES),
    beside([hint(rule.where, about), el("pre", { tabindex: 0 }, lines)], kept),
  );
}

function received({ source, share, before }) {
  const receives = card(share, "to ", nameOf(source));
  if (before === null) return receives;
  const from = data.arrays[before].shape;
  const extra = from.length - source.shape.length;
  const axes = [...from.keys()].filter((i) => from[i] !== source.shape[i - extra]);
  const where = `${axes.length > 1 ? "axes" : "axis"} ${axes.join(" and ")}`;
  const summed = el("b", {}, `summed over ${where}`);
  return el(
    "div",
    { class: "broadcast" },
    el("p", {}, nameOf(source), " was broadcast, so its gradient is ", summed, "."),
    row(card(before, "from the rule"), term("→", receives)),
  );
}

function leaving(node) {
  if (!node.inputs.length) {
    const adds = [code("backward"), " adds this gradient to its ", code(".grad")];
    return part("leaving", "2. It stops here", el("p", {}, "This is a leaf, so ", adds, "."));
  }
  const constants = node.inputs.filter((input) => !input.source);
  const known = constants.filter(({ constant }) => data.arrays[constant]?.shape.length);
  const values = known.map((x) => card(x.constant, "value of ", code(constantOf(x))));
  return [
    ruleOf(node),
    part("leaving", "3. What each input receives", row(node.edges.map(received))),
    constants.length > 0 && part("constants", "A constant gets no gradient", row(values)),
  ];
}

function nodePanel(node) {
  const about = [
    el("h2", {}, formulaOf(node)),
    hint(`Shape ${shapeText(node.shape)}, ${node.dtype}`),
    foldButton(node),
    madeAt(node),
  ];
  const value = node.value !== null && card(node.value, "value of ", code(node.label));
  return [
    beside(about, value),
    nodes[data.faultyValue?.node] === node && faultNote(data.faultyValue),
    arriving(node, "1. The gradient that arrives"),
    leaving(node),
  ];
}

function foldPanel(fold) {
  const inside = new Set(fold.nodes);
  const uses = fold.nodes.toReversed().flatMap((node) => node.edges);
  const outward = uses.filter(({ source }) => !inside.has(source));
  const sources = [...new Set(uses.map(({ source }) => source))];
  const weights = sources.filter((node) => inside.has(node) && !node.inputs.length);
  const weightCard = ({ grad, label }) => card(grad, code(label.replace(`${fold.path}.`, "")));
  const cards = (kind, title, things, draw) => {
    return things.length > 0 && part(kind, title, row(firstFew(things, draw)));
  };
  return [
    el("h2", {}, fold.label),
    hint(`${fold.type}, folded. It holds ${fold.nodes.length} of the graph’s nodes.`),
    button({ class: "primary", click: () => toggle(fold) }, "Open it"),
    foldButton(fold),
    madeAt(fold.nodes[0]),
    firstFew(fold.outputs, (node) => {
      const which = fold.outputs.length > 1 && [" ", code(node.label)];
      return arriving(node, ["The gradient of its output", which]);
    }),
    cards("leaving", "What its inputs receive, once for each use", outward, received),
    cards("weights", "The gradients of its weights", weights, weightCard),
  ];
}

// Where a NaN or an infinity began, among the values and among the gradients

const constantName = ({ name }) => (name ? code(name) : "a constant");

function inConstant(constant, fault) {
  const { name, op } = constant;
  if (op)
    return [`The ${fault} began earlier, when `, code(op), " made ", constantName(constant), ". "];
  return [name ? ["Its input ", code(name)] : "A constant", ` already has ${fault}. `];
}

function faultNote({ fault, outcome, constant }) {
  const harm =
    fault === outcome
      ? `This ${fault} reaches the loss.`
      : `The ${outcome} comes from this ${fault}.`;
  const warning = el(
    "p",
    { class: "fault" },
    "⚠ ",
    constant ? inConstant(constant, fault) : "",
    harm,
  );
  return el("div", { id: "cause" }, warning, madeAt(constant ?? {}, "cause-line"));
}

function valueAlarm({ node, fault, outcome, constant }) {
  const name = code(nodes[node].label);
  const culprit = constant ? [constantName(constant), ", which leads to ", name] : name;
  if (fault !== outcome) return [`The ${outcome} comes from the ${fault} in `, culprit];
  const which = data.recorded ? "The first value" : "Perhaps not the first, but a value";
  return [`${which} with ${fault} is `, culprit];
}

function gradientAlarm({ node, fault }) {
  return [`The first gradient with ${fault} is at `, code(nodes[node].label)];
}

function firstFaults() {
  const { faultyValue: value, faultyGradient: gradient } = data;
  return [
    value && { node: nodes[value.node], words: valueAlarm(value) },
    gradient && { node: nodes[gradient.node], words: gradientAlarm(gradient) },
  ].filter(Boolean);
}

// Moving about

function detailOf(item) {
  if (item.outputs?.length > 1) return `${item.outputs.length} outputs`;
  const node = item.nodes[0];
  const { numbers, norm } = data.arrays[node.grad];
  if (item.step > now.step) {
    const value = isSingle(item) && data.arrays[node.value]?.numbers[0];
    return value ? `value ${rounded(value)}` : clipped(shapeText(node.shape), 20);
  }
  return isSingle(item) ? `grad ${rounded(numbers[0])}` : `‖grad‖ ${rounded(norm, 3)}`;
}

function paint(element, classes) {
  element.setAttribute(
    "class",
    Object.keys(classes)
      .filter((name) => classes[name])
      .join(" "),
  );
}

function show(item) {
  now = item;
  const faulty = faults.map(({ node }) => shownAs(node));
  for (const each of stops) {
    const [done, receives] = [each.step <= now.step, now.sources.includes(each)];
    paint(each.box, {
      box: true,
      done,
      receives,
      now: each === now,
      faulty: faulty.includes(each),
    });
    each.detail.textContent = (faulty.includes(each) ? "⚠ " : "") + detailOf(each);
  }
  for (const { line, from, to } of edges) {
    paint(line, { edge: true, arrives: from === now, leaves: to === now });
  }
  const place = stops.indexOf(now);
  Object.assign(byId("slider"), { max: stops.length - 1, value: place });
  fill("count", `${place + 1} of ${stops.length}`);
  byId("back").ariaDisabled = place === 0;
  byId("next").ariaDisabled = place === stops.length - 1;

  const hadFocus = byId("step").contains(document.activeElement);
  fill("step", now.children ? foldPanel(now) : nodePanel(now)).scrollTop = 0;
  if (hadFocus) (byId("step").querySelector("button") ?? byId("next")).focus();
  reveal(byId("graph"), now.box);
}

/** Draws the graph again, and goes to whatever shows this node. */
function redraw(node) {
  edges = drawGraph((item) =>
    item.children && (item.open || item === now) ? toggle(item) : show(item),
  );
  stops = shownIn(whole).sort((a, b) => a.step - b.step);
  show(shownAs(node));
}

function toggle(fold) {
  fold.open = !fold.open;
  redraw(fold.nodes[0]);
}

function setAll(open) {
  for (const fold of folds.slice(1)) fold.open = open;
  redraw(now.nodes[0]);
}

function goInto(node) {
  for (const fold of foldsAround(node)) fold.open = true;
  redraw(node);
}

/** Opens the modules a level at a time, while the graph stays small. */
function openWhatFits() {
  for (;;) {
    const shown = shownIn(whole);
    const closed = shown.filter((item) => item.children);
    const holders = closed.filter((fold) => fold.children.some((item) => item.children));
    const level = holders.length ? holders : closed;
    const size = level.reduce((sum, fold) => sum + fold.children.length - 1, shown.length);
    if (!level.length || (size > OPEN_UP_TO && shown.length > 3)) return;
    for (const fold of level) fold.open = true;
  }
}

const goTo = (place) => show(stops[clamped(place, stops.length)]);
const move = (steps) => goTo(stops.indexOf(now) + steps);

link();
const faults = firstFaults();
for (const { node, words } of faults) {
  byId("faults").append(button({ click: () => goInto(node) }, "⚠ ", words, ". Go there"));
}
byId("lacking").hidden = data.recorded;
byId("folding").hidden = folds.length === 1;
byId("open-all").onclick = () => setAll(true);
byId("fold-all").onclick = () => setAll(false);
byId("back").onclick = () => move(-1);
byId("next").onclick = () => move(1);
byId("slider").oninput = (event) => goTo(Number(event.target.value));
onKeys(document, {
  ArrowLeft: () => move(-1),
  ArrowRight: () => move(1),
  Home: () => goTo(0),
  End: () => goTo(Infinity),
  PageDown: () => byId("step").scrollBy(0, 0.8 * byId("step").clientHeight),
  PageUp: () => byId("step").scrollBy(0, -0.8 * byId("step").clientHeight),
});
darkness.onchange = () => show(now);
window.onresize = () => redraw(now.nodes[0]);
openWhatFits();
redraw(nodes[0]);
