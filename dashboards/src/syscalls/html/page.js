// The contents, the tables, and printing.

// A process that was killed is not to be overlooked, nor to seem the child of another.
function killedWithAncestors(rows) {
  const kept = new Set();
  let keptDepth = 0;
  for (const row of rows.toReversed()) {
    const depth = Number(row.dataset.depth);
    if (row.classList.contains("killed") || depth < keptDepth) {
      kept.add(row);
      keptDepth = depth;
    }
  }
  return kept;
}

// A long table shows its first rows, and a button for the rest.
function foldTable(table) {
  const FIRST_ROWS = 10;
  // A button would take about as much room as so many rows.
  const SPARE_ROWS = 3;
  const rows = [...table.tBodies[0].rows];
  if (rows.length <= FIRST_ROWS + SPARE_ROWS) return;

  const kept = killedWithAncestors(rows);
  const foldable = rows.slice(FIRST_ROWS).filter((row) => !kept.has(row));
  const button = html("button", { type: "button", class: "more" });
  function show(isWhole) {
    for (const row of foldable) row.hidden = !isWhole;
    button.setAttribute("aria-expanded", isWhole);
    button.textContent = isWhole ? "Show fewer" : `Show all ${count(rows.length)} rows`;
  }
  button.onclick = () => {
    const wasWhole = button.getAttribute("aria-expanded") === "true";
    show(!wasWhole);
    fitTable(table);
    if (wasWhole) button.scrollIntoView({ block: "nearest" });
  };
  show(false);
  table.after(button);
}

// Columns of paths and names may wrap, but never become narrow. The style sheet says how narrow.
function labelCells(table) {
  const LONG_TEXT = 24;
  const rows = [...table.tBodies[0].rows];
  const names = table.querySelector("th.Left");
  for (const heading of table.tHead.rows[0].cells) {
    const cells = rows.map((row) => row.cells[heading.cellIndex]);
    const isLong = cells.some((cell) => cell.textContent.length > LONG_TEXT);
    for (const cell of cells) {
      cell.dataset.label = heading.textContent;
      cell.classList.toggle("long", isLong);
      cell.classList.toggle("name", heading === names);
    }
  }
}

// Where the columns do not fit side by side, each row becomes a paragraph of labelled cells.
function fitTable(table) {
  table.classList.remove("stacked");
  table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth);
}

function markSectionInView() {
  const links = [...document.querySelectorAll("nav a")];
  const hasBegun = (link) => {
    const section = document.getElementById(link.hash.slice(1));
    return section.getBoundingClientRect().top < innerHeight / 3;
  };
  const current = links.findLast(hasBegun);
  for (const link of links) link.setAttribute("aria-current", link === current);
}

function openDetailsWhilePrinting() {
  let closed = [];
  addEventListener("beforeprint", () => {
    closed = [...document.querySelectorAll("details:not([open])")];
    for (const details of closed) details.open = true;
  });
  addEventListener("afterprint", () => {
    for (const details of closed) details.open = false;
  });
}

for (const table of document.querySelectorAll("table")) {
  labelCells(table);
  foldTable(table);
  followWidth(table.parentElement, () => fitTable(table));
}
document.getElementById("whole-commands")?.addEventListener("change", (event) => {
  document.getElementById("tree").classList.toggle("whole", event.target.checked);
});
addEventListener("scroll", markSectionInView, { passive: true });
addEventListener("load", markSectionInView);
openDetailsWhilePrinting();
