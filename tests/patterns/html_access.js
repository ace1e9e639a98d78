// Looks at the report as the browser has drawn it. Each function returns a list of faults.

const LEAST_FONT_PIXELS = 12;
// WCAG's, for ordinary text.
const LEAST_CONTRAST = 4.5;
// On average, over the full lines of a text that wraps.
const LEAST_LETTERS_IN_A_LINE = 12;

const visitedControls = new Set();
addEventListener("focusin", (event) => visitedControls.add(event.target));

function summarise(element) {
  return element.outerHTML.slice(0, 120);
}

// Arrows lead to the other radio buttons of a group, and to the other calls of the graph.
function unvisitedControls() {
  const controls = document.querySelectorAll("a, button, input, select, summary, [tabindex]");
  const isByArrows = (control) =>
    control.matches("[type=radio]:not(:checked), .node[tabindex='-1']");
  return [...controls]
    .filter((control) => control.checkVisibility() && !control.disabled && !isByArrows(control))
    .filter((control) => !visitedControls.has(control))
    .map(summarise);
}

function focusFaults() {
  const focused = document.activeElement;
  const style = getComputedStyle(focused);
  const box = focused.getBoundingClientRect();
  const faults = [];
  const hasOutline = style.outlineStyle !== "none" && parseFloat(style.outlineWidth) >= 2;
  if (!hasOutline) faults.push("no outline");
  if (box.width === 0 || box.bottom < 0 || box.top > innerHeight) faults.push("out of sight");
  return faults.map((fault) => `${fault}: ${summarise(focused)}`);
}

function luminance(colour) {
  const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = colour.match(/[\d.]+/g).map((part) => linear(part / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function backgroundOf(element) {
  const colour = getComputedStyle(element).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? backgroundOf(element.parentElement) : colour;
}

function textFaults(text) {
  const element = text.parentElement;
  const style = getComputedStyle(element);
  const isDrawn = element instanceof SVGElement;
  const faults = [];

  const pixels = parseFloat(style.fontSize) * (isDrawn ? element.getScreenCTM().a : 1);
  if (pixels < LEAST_FONT_PIXELS) faults.push(`${pixels} px`);

  const shades = [isDrawn ? style.fill : style.color, backgroundOf(element)].map(luminance);
  const contrast = (Math.max(...shades) + 0.05) / (Math.min(...shades) + 0.05);
  if (contrast < LEAST_CONTRAST) faults.push(`a contrast of ${contrast}`);

  // The first line may be short because it follows other text, and the last because it ends.
  const range = new Range();
  range.selectNode(text);
  const fullLines = new Set([...range.getClientRects()].map((line) => line.top)).size - 2;
  if (text.data.trim().length < fullLines * LEAST_LETTERS_IN_A_LINE) faults.push("narrow lines");
  return faults.map((fault) => `${fault}: ${summarise(element)}`);
}

function graphFaults() {
  const canvas = document.querySelector(".canvas").getBoundingClientRect();
  const nodes = [...document.querySelectorAll(".node")];
  const overlap = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const faults = [];
  for (const node of nodes) {
    const box = node.getBoundingClientRect();
    const others = nodes.filter((other) => other !== node);
    const isInside =
      box.left >= canvas.left && box.right <= canvas.right && box.bottom <= canvas.bottom;
    if (!isInside || node.scrollWidth > node.offsetWidth) faults.push(`cut: ${summarise(node)}`);
    if (others.some((other) => overlap(box, other.getBoundingClientRect()))) {
      faults.push(`covered: ${summarise(node)}`);
    }
  }
  return faults;
}

function readingFaults() {
  const faults = graphFaults();
  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) faults.push(`the page is ${scrollWidth} px wide`);

  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    const isShown = text.parentElement.checkVisibility() && !text.parentElement.matches("title");
    if (isShown && text.data.trim()) faults.push(...textFaults(text));
  }
  return faults;
}
