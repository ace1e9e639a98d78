// The flame graph, with the outermost frames at the top.
//
// The rows of `data.flame` are merged into one tree, in which each node has every measure. A
// drawing is the subtree that is zoomed into, under its ancestors. It is one stop for the Tab key,
// and the arrows then move a cursor among the boxes.

function flameTree({ labels, rows }) {
  const newNode = (label, parent) => ({
    ...label,
    parent,
    depth: parent ? parent.depth + 1 : 0,
    children: new Map(),
    totals: { calls: 0, on_cpu_ns: 0, held_up_ns: 0, idle_ns: 0 },
  });
  const root = newNode({ name: "all", kind: "process" }, null);
  for (const row of rows) {
    let node = root;
    const path = [root];
    for (const index of row.path) {
      if (!node.children.has(index)) node.children.set(index, newNode(labels[index], node));
      node = node.children.get(index);
      path.push(node);
    }
    for (const { totals } of path) {
      for (const measure in totals) totals[measure] += row[measure];
    }
  }
  return root;
}

function showFlameGraph(section) {
  const ROW_HEIGHT = 22;
  // In pixels. Narrower boxes appear on zooming in.
  const LEAST_WIDTH = 2;
  const LEAST_WIDTH_FOR_LABEL = 28;
  // A thin tower, such as that of Python's imports, would otherwise leave screens almost blank.
  const ROWS_BELOW_LAST_LABEL = 4;

  const canvas = section.querySelector(".flames");
  const readout = section.querySelector(".readout");
  const search = section.querySelector("[type=search]");
  const matched = section.querySelector("output");
  const reset = section.querySelector(".reset");
  const root = flameTree(data.flame);

  let measure;
  let zoomed = root;
  let cursor = root;
  // The drawn nodes, each with its box.
  let boxes = new Map();

  const value = (node) => node.totals[measure];
  const amount = (value) => (measure === "calls" ? countOf(value, "call") : time(value));

  function children(node) {
    const present = [...node.children.values()].filter((child) => value(child) > 0);
    return present.sort((a, b) => value(b) - value(a));
  }

  function isMatch(node) {
    const wanted = search.value.trim().toLowerCase();
    const text = `${node.name} ${node.place ?? ""}`.toLowerCase();
    return wanted !== "" && node !== root && text.includes(wanted);
  }

  // A match within a match is left out, so that no time counts twice.
  function outermostMatches(node) {
    return isMatch(node) ? [node] : children(node).flatMap(outermostMatches);
  }

  // `left` and `width` are shares of the canvas.
  function addBox(node, left, width, canvasWidth) {
    const label = width * canvasWidth >= LEAST_WIDTH_FOR_LABEL ? node.name : "";
    const box = html("div", {
      id: `flame-${boxes.size}`,
      class: `flame ${node.kind}`,
      role: "treeitem",
      "aria-level": node.depth + 1,
      "aria-label": `${node.name}, ${amount(value(node))}`,
      style: `left: ${100 * left}%; width: ${100 * width}%; top: ${node.depth * ROW_HEIGHT}px`,
    }, label);
    box.classList.toggle("ancestor", node.depth < zoomed.depth);
    box.classList.toggle("match", isMatch(node));
    box.onclick = () => zoomTo(node);
    box.onpointerenter = () => describe(node);
    boxes.set(node, box);
  }

  function addSubtree(node, left, canvasWidth) {
    const width = value(node) / value(zoomed);
    if (width * canvasWidth < LEAST_WIDTH) return;
    addBox(node, left, width, canvasWidth);
    for (const child of children(node)) {
      addSubtree(child, left, canvasWidth);
      left += value(child) / value(zoomed);
    }
  }

  function cutThinTowers() {
    const labelled = [...boxes.keys()].filter((node) => boxes.get(node).textContent);
    const lastLabelled = cheapest(labelled, (node) => -node.depth) ?? zoomed;
    for (const node of boxes.keys()) {
      if (node.depth > lastLabelled.depth + ROWS_BELOW_LAST_LABEL) boxes.delete(node);
    }
  }

  function draw() {
    const canvasWidth = canvas.clientWidth;
    boxes = new Map();
    for (let node = zoomed.parent; node; node = node.parent) addBox(node, 0, 1, canvasWidth);
    addSubtree(zoomed, 0, canvasWidth);
    cutThinTowers();
    canvas.replaceChildren();
    fill(canvas, { "data-measure": measure }, boxes.values());

    const deepest = cheapest(boxes.keys(), (node) => -node.depth);
    canvas.style.height = `${(deepest.depth + 1) * ROW_HEIGHT}px`;
    const isSearching = search.value.trim() !== "";
    canvas.classList.toggle("searching", isSearching);
    matched.value = isSearching ? matchSummary() : "";
    reset.hidden = zoomed === root;
    moveCursor(boxes.has(cursor) ? cursor : zoomed);
  }

  function matchSummary() {
    const total = sum(outermostMatches(root).map(value));
    return total ? `${amount(total)}, ${percent(total, value(root))} of all` : "No match";
  }

  function describe(node) {
    if (node === root) {
      readout.replaceChildren(
        html("p", {}, html("b", {}, `${amount(value(root))} in all`)),
        html("p", { class: "hint" }, "Point at a box for its share and its file."),
      );
      return;
    }
    const share = `${amount(value(node))}, ${percent(value(node), value(root))} of all`;
    readout.replaceChildren(
      html("p", {}, html("b", {}, share), " ", html("code", {}, node.name)),
      html("p", { class: "hint" }, node.place ?? ""),
    );
  }

  function moveCursor(node) {
    if (!boxes.has(node)) return;
    boxes.get(cursor)?.classList.remove("cursor");
    cursor = node;
    boxes.get(cursor).classList.add("cursor");
    canvas.setAttribute("aria-activedescendant", boxes.get(cursor).id);
    describe(cursor);
  }

  function step(node) {
    moveCursor(node);
    boxes.get(cursor).scrollIntoView({ block: "nearest" });
  }

  // Goes on to a cousin that is drawn, and so reaches every box of the row.
  function beside(direction) {
    const row = [...boxes.keys()].filter((node) => node.depth === cursor.depth);
    return row[row.indexOf(cursor) + direction];
  }

  function zoomTo(node) {
    zoomed = node;
    cursor = node;
    draw();
  }

  function zoomOut() {
    zoomed = root;
    draw();
    canvas.focus({ preventScroll: true });
    step(cursor);
  }

  function zoomToNextMatch() {
    const matches = outermostMatches(root).sort((a, b) => value(b) - value(a));
    if (matches.length) zoomTo(matches[(matches.indexOf(zoomed) + 1) % matches.length]);
  }

  function chooseMeasure(input) {
    input.checked = true;
    measure = input.value;
    while (value(zoomed) === 0) zoomed = zoomed.parent;
    draw();
  }

  onKeys(canvas, {
    ArrowUp: () => step(cursor.parent),
    ArrowDown: () => step(children(cursor)[0]),
    ArrowLeft: () => step(beside(-1)),
    ArrowRight: () => step(beside(1)),
    Enter: () => zoomTo(cursor),
    " ": () => zoomTo(cursor),
    Escape: zoomOut,
    "/": () => search.focus(),
  });
  onKeys(search, { Enter: zoomToNextMatch });
  search.oninput = draw;
  reset.onclick = zoomOut;
  canvas.onpointerleave = () => describe(cursor);

  const inputs = [...section.querySelectorAll("[type=radio]")];
  for (const input of inputs) {
    input.disabled = root.totals[input.value] === 0;
    input.onchange = () => chooseMeasure(input);
  }
  const usable = inputs.filter((input) => !input.disabled);
  chooseMeasure(usable.find((input) => input.value === data.flame.first_measure) ?? usable[0]);
  followWidth(canvas, draw);
}

if (data.flame) showFlameGraph(document.getElementById("flame"));
