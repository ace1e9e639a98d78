// The graph of consecutive calls. It draws the heaviest edges, and all that is selected however
// light that is: a call with its own heaviest edges, or the steps of a finding.

function showCallGraph(section) {
  const FIRST_EDGES = 25;
  const MOST_EDGES = 300;
  // Of a selected call, in each direction.
  const NEIGHBOURS = 6;
  const NOTHING = { title: "", calls: [], edges: [] };

  const canvas = section.querySelector(".canvas");
  const lines = canvas.querySelector("svg > g");
  const panel = section.querySelector("aside");
  const slider = section.querySelector("[type=range]");
  const picker = section.querySelector("select");
  const clear = section.querySelector(".reset");
  const rows = new Map(data.syscalls.map((row) => [row.name, row]));

  const nodes = new Map();
  let layout;
  let selection = NOTHING;
  // Where the focus returns to when the selection is cleared.
  let opener = null;

  const ends = (edges) => edges.flatMap((edge) => [edge.from, edge.to]);
  const edgesAt = (end, name) =>
    data.edges.filter((edge) => edge[end] === name).slice(0, NEIGHBOURS);

  function callSelection(name) {
    const edges = [...edgesAt("to", name), ...edgesAt("from", name)];
    return { title: name, call: name, calls: [name], edges };
  }

  // A rule may pass over calls between two steps, which then have no edge. Those get a count of 0.
  function findingSelection(index) {
    const { rule, sequences } = data.findings[index];
    const between = (from, to) => data.edges.find((edge) => edge.from === from && edge.to === to);
    const edges = new Map();
    for (const sequence of sequences) {
      for (const [step, from] of sequence.entries()) {
        const to = sequence[(step + 1) % sequence.length];
        const isLast = step === sequence.length - 1;
        const edge = between(from, to) ?? (isLast ? null : { from, to, count: 0 });
        if (edge) edges.set(`${from} ${to}`, edge);
      }
    }
    const calls = [...new Set(sequences.flat())];
    return { title: `Finding ${index + 1}: ${rule}`, calls, edges: [...edges.values()] };
  }

  function draw() {
    const edges = [...new Set([...data.edges.slice(0, slider.value), ...selection.edges])];
    const names = [...new Set([...ends(edges), ...selection.calls])];
    layout.place(names, edges);
    canvas.style.height = `${layout.height()}px`;
    lines.replaceChildren(...edges.map(drawEdge));

    for (const [name, node] of nodes) {
      if (names.includes(name)) continue;
      node.remove();
      nodes.delete(name);
    }
    const lit = new Set([...selection.calls, ...ends(selection.edges)]);
    for (const name of names) {
      const node = nodes.get(name) ?? addNode(name);
      const { x, y, width } = layout.box(name);
      node.style.cssText = `left: ${x}px; top: ${y}px; width: ${width}px`;
      node.classList.toggle("dimmed", selection !== NOTHING && !lit.has(name));
      node.setAttribute("aria-pressed", selection.calls.includes(name));
    }
    if (!canvas.querySelector(".node[tabindex='0']")) nodes.get(names[0]).tabIndex = 0;

    section.querySelector("output").value = `${slider.value} of ${count(data.edges.length)}`;
    picker.value = selection.call ?? "";
    clear.disabled = selection === NOTHING;
  }

  function drawEdge(edge) {
    const title = `${edge.from} → ${edge.to}: ${edgeCount(edge)}`;
    const path = svg("path", {
      class: "edge",
      d: layout.route(edge),
      "data-edge": `${edge.from} ${edge.to}`,
      "stroke-width": 1.2 + 4 * Math.sqrt(edge.count / data.edges[0].count),
    }, svg("title", {}, title));
    const isSelected = selection.edges.includes(edge);
    path.classList.toggle("selected", isSelected);
    path.classList.toggle("dimmed", selection !== NOTHING && !isSelected);
    path.classList.toggle("indirect", edge.count === 0);
    return path;
  }

  function edgeCount(edge) {
    return edge.count ? count(edge.count) : "with calls between";
  }

  // The calls are one stop for the Tab key, at the one that last had the focus.
  function addNode(name) {
    const node = html("button", { type: "button", class: "node", tabindex: -1 }, name);
    node.dataset.name = name;
    node.onclick = () => (selection.call === name ? leaveSelection() : selectCall(name));
    node.onfocus = () => {
      for (const other of nodes.values()) other.tabIndex = other === node ? 0 : -1;
    };
    onKeys(node, {
      ArrowLeft: () => focusInOrder(name, -1),
      ArrowRight: () => focusInOrder(name, 1),
      ArrowUp: () => focusInColumn(name, -1),
      ArrowDown: () => focusInColumn(name, 1),
    });
    nodes.set(name, node);
    canvas.append(node);
    return node;
  }

  function focusInOrder(name, direction) {
    const names = [...nodes.keys()].sort((a, b) => layout.slots.get(a) - layout.slots.get(b));
    nodes.get(names[names.indexOf(name) + direction])?.focus();
  }

  function focusInColumn(name, direction) {
    const { x, y } = layout.box(name);
    const beyond = [...nodes.keys()].filter((other) => (layout.box(other).y - y) * direction > 0);
    const distance = (other) => Math.hypot(layout.box(other).x - x, layout.box(other).y - y);
    nodes.get(cheapest(beyond, distance))?.focus();
  }

  function listItem(name, figure) {
    const button = html("button", { type: "button", class: "link" }, name);
    button.onclick = () => selectCall(name);
    return html("li", {}, button, " ", html("span", {}, figure));
  }

  function list(title, items) {
    return items.length ? [html("h4", {}, title), html("ul", {}, ...items)] : [];
  }

  function callItem(name) {
    return listItem(name, count(rows.get(name)?.count ?? 0));
  }

  function describeCall(name) {
    const row = rows.get(name) ?? { count: 0 };
    const facts = [countOf(row.count, "call")];
    if (row.errors) facts.push(countOf(row.errors, "error"));
    if (row.p50_ns) facts.push(`p50 ${time(row.p50_ns)}`, `p99 ${time(row.p99_ns)}`);
    const before = edgesAt("to", name).map((edge) => listItem(edge.from, count(edge.count)));
    const after = edgesAt("from", name).map((edge) => listItem(edge.to, count(edge.count)));
    return [
      html("p", {}, facts.join(", ")),
      ...list("Comes after", before),
      ...list("Leads to", after),
    ];
  }

  function describeFinding() {
    const step = (edge) =>
      html("li", {}, html("code", {}, `${edge.from} → ${edge.to}`), " ", edgeCount(edge));
    return [
      ...list("Its calls, in the whole run", selection.calls.map(callItem)),
      ...list("Its edges, in the whole run", selection.edges.map(step)),
    ];
  }

  function describe() {
    if (selection === NOTHING) {
      const commonest = data.syscalls.slice(0, NEIGHBOURS).map((row) => callItem(row.name));
      panel.replaceChildren(...list("Commonest calls", commonest));
      return;
    }
    const parts = selection.call ? describeCall(selection.call) : describeFinding();
    panel.replaceChildren(html("h3", {}, selection.title), ...parts);
  }

  function select(next) {
    selection = next;
    opener = null;
    draw();
    describe();
  }

  function selectCall(name) {
    select(callSelection(name));
    nodes.get(name).focus();
  }

  function leaveSelection() {
    const focused = document.activeElement;
    select(NOTHING);
    const isGone = !focused.isConnected || focused === clear;
    if (isGone) canvas.querySelector(".node[tabindex='0']").focus();
  }

  for (const button of document.querySelectorAll("[data-finding]")) {
    button.onclick = () => {
      select(findingSelection(Number(button.dataset.finding)));
      opener = button;
      section.scrollIntoView();
      nodes.get(selection.calls[0])?.focus();
    };
  }
  onKeys(section, {
    Escape: () => {
      const returnTo = opener;
      leaveSelection();
      returnTo?.focus();
    },
  });
  clear.onclick = leaveSelection;
  canvas.onclick = (event) => {
    if (!event.target.closest(".node") && selection !== NOTHING) leaveSelection();
  };

  for (const name of [...rows.keys()].sort()) picker.append(html("option", { value: name }, name));
  picker.onchange = () => select(picker.value ? callSelection(picker.value) : NOTHING);
  slider.max = Math.min(data.edges.length, MOST_EDGES);
  slider.value = FIRST_EDGES;
  slider.oninput = draw;

  describe();
  followWidth(canvas, (width) => {
    layout = new GraphLayout(width);
    draw();
  });
}

if (data.edges.length) showCallGraph(document.getElementById("graph"));
