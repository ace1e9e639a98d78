// Where the graph's calls and edges go.
//
// Calls sit in the slots of a grid that is as wide as the page allows, and grows downwards. So no
// two overlap, none is out of sight, and their text is never scaled. A call keeps its slot for as
// long as it is drawn, so nothing moves when others come and go.

const NODE_HEIGHT = 28;

function nodeWidth(name) {
  // A little more than a letter of the boxes' font takes, and their padding.
  return 8 * name.length + 20;
}

class GraphLayout {
  static ROW_HEIGHT = 76;
  // Room for a loop above the first row.
  static TOP = 52;
  // A longer name fits too, unless its neighbour is as long.
  static LEAST_COLUMN_WIDTH = 170;
  static MOST_IMPROVEMENTS = 8;

  constructor(width) {
    this.width = width;
    this.columns = Math.max(1, Math.floor(width / GraphLayout.LEAST_COLUMN_WIDTH));
    this.slots = new Map();
  }

  // Odd rows are shifted, so that an edge down a column passes between the boxes.
  centre(slot) {
    const row = Math.floor(slot / this.columns);
    const shift = row % 2 ? 0.12 : -0.12;
    return {
      x: ((slot % this.columns) + 0.5 + shift) * (this.width / this.columns),
      y: GraphLayout.TOP + row * GraphLayout.ROW_HEIGHT,
    };
  }

  box(name) {
    const width = nodeWidth(name);
    const { x, y } = this.centre(this.slots.get(name));
    return { x: clamp(x, width / 2 + 4, this.width - width / 2 - 4), y, width };
  }

  height() {
    return this.centre(Math.max(0, ...this.slots.values())).y + NODE_HEIGHT + 8;
  }

  // Gives a slot to each of the names, and frees the others. The first time, it also swaps slots
  // for as long as that shortens the edges.
  place(names, edges) {
    const isFirstTime = this.slots.size === 0;
    for (const name of this.slots.keys()) {
      if (!names.includes(name)) this.slots.delete(name);
    }
    const slotCount = this.columns * Math.ceil(names.length / this.columns);
    const allSlots = Array.from({ length: slotCount }, (_, slot) => slot);
    for (const name of names.filter((name) => !this.slots.has(name))) {
      const taken = new Set(this.slots.values());
      const own = edges.filter((edge) => edge.from === name || edge.to === name);
      const lengthAt = (slot) => {
        this.slots.set(name, slot);
        return this.length(own);
      };
      const free = allSlots.filter((slot) => !taken.has(slot));
      this.slots.set(name, cheapest(free, lengthAt));
    }

    for (let round = 0; isFirstTime && round < GraphLayout.MOST_IMPROVEMENTS; round++) {
      for (const name of names) {
        for (const slot of allSlots) this.moveIfShorter(name, slot, edges);
      }
    }
  }

  moveIfShorter(name, slot, edges) {
    const before = new Map(this.slots);
    const lengthBefore = this.length(edges);
    for (const [other, itsSlot] of before) {
      if (itsSlot === slot) this.slots.set(other, before.get(name));
    }
    this.slots.set(name, slot);
    if (this.length(edges) >= lengthBefore) this.slots = before;
  }

  // Of the edges whose ends have slots. A heavy edge counts for more.
  length(edges) {
    let total = 0;
    for (const edge of edges) {
      if (!this.slots.has(edge.from) || !this.slots.has(edge.to)) continue;
      const from = this.centre(this.slots.get(edge.from));
      const to = this.centre(this.slots.get(edge.to));
      total += Math.hypot(to.x - from.x, 1.5 * (to.y - from.y)) * Math.log(2 + edge.count);
    }
    return total;
  }

  // An SVG path. It bends to its own left, so that the two edges of a pair stay apart, and further
  // or the other way if that takes it round other boxes.
  route(edge) {
    const BENDS = [16, 36, 60, 90, -40, -70, 130, -110];
    const from = this.box(edge.from);
    const to = this.box(edge.to);
    if (edge.from === edge.to) {
      return `M${from.x - 12} ${from.y - NODE_HEIGHT / 2}c-18 -36 42 -42 27 -8`;
    }

    const distance = Math.hypot(to.x - from.x, to.y - from.y);
    const controls = BENDS.map((bend) => ({
      x: (from.x + to.x) / 2 + ((to.y - from.y) * bend) / distance,
      y: (from.y + to.y) / 2 - ((to.x - from.x) * bend) / distance,
    }));
    const others = [...this.slots.keys()].filter((name) => name !== edge.from && name !== edge.to);
    const obstacles = others.map((name) => this.box(name));
    const control = cheapest(controls, (point) => this.collisions(from, point, to, obstacles));
    const ARROW_ROOM = 8;
    return `M${rim(from, control, 0)}Q${control.x} ${control.y} ${rim(to, control, ARROW_ROOM)}`;
  }

  // How many points along a curve are in a box, or off the canvas.
  collisions(from, control, to, obstacles) {
    const POINTS = 20;
    const MARGIN = 5;
    const height = this.height();
    let hits = 0;
    for (let point = 1; point < POINTS; point++) {
      const t = point / POINTS;
      const along = (axis) =>
        (1 - t) ** 2 * from[axis] + 2 * t * (1 - t) * control[axis] + t ** 2 * to[axis];
      const [x, y] = [along("x"), along("y")];
      const covers = (box) =>
        Math.abs(x - box.x) < box.width / 2 + MARGIN &&
        Math.abs(y - box.y) < NODE_HEIGHT / 2 + MARGIN;
      if (x < 0 || x > this.width || y < 0 || y > height) hits += POINTS;
      if (obstacles.some(covers)) hits += 1;
    }
    return hits;
  }
}

// Where a line from a box's middle towards a point is `gap` outside the box.
function rim(box, point, gap) {
  const [dx, dy] = [point.x - box.x, point.y - box.y];
  const across = (box.width / 2 + gap) / Math.abs(dx);
  const down = (NODE_HEIGHT / 2 + gap) / Math.abs(dy);
  const part = Math.min(across, down, 1);
  return `${box.x + dx * part} ${box.y + dy * part}`;
}
