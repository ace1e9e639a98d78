// Calls over time, as stacked bars. A cursor, which the pointer or the arrows move, reads one bar.

// The least of 1, 2 and 5 times a power of ten that is at least `value`.
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= value);
}

function showTimeline(section) {
  // Okabe and Ito's colours, which colour-blind readers can tell apart.
  const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#d8c92b"];
  const GREY = "#999999";
  const [LEFT, RIGHT, TOP, HEIGHT, BOTTOM] = [60, 8, 10, 190, 24];
  // In pixels. Buckets are merged to keep the bars this wide.
  const LEAST_BAR_WIDTH = 5;
  const LEAST_TICK_SPACING = 90;
  const RATE_TICKS = 4;
  const BARS_IN_A_PAGE = 10;

  const chart = section.querySelector(".chart");
  const drawing = chart.querySelector("svg");
  const legend = section.querySelector(".legend");
  const readout = section.querySelector(".readout");
  const [deeper, back] = section.querySelectorAll(".controls button");

  const { bucket_ns: bucketNs, series, other_series: rarer } = data.timeline;
  const calls = rarer.length ? [...series.slice(0, -1), ...rarer] : series;
  const buckets = series[0].counts.length;
  const hidden = new Set();
  // Each opening of "other" passes over the calls that had a colour.
  let passedOver = 0;
  let bucketsInBar = 1;
  let bars = 0;
  let barWidth = 0;
  let cursor = 0;

  function bands() {
    const rest = calls.slice(passedOver);
    const named = rest.splice(0, COLOURS.length);
    const all = named.map((call, index) => ({ ...call, colour: COLOURS[index] }));
    if (rest.length) {
      const counts = rest[0].counts.map((_, bucket) => sum(rest.map((one) => one.counts[bucket])));
      all.push({ name: "other", counts, colour: GREY });
    }
    return all;
  }

  const shownBands = () => bands().filter((band) => !hidden.has(band.name));
  const inBar = (band, bar) => sum(band.counts.slice(bar * bucketsInBar, (bar + 1) * bucketsInBar));
  const barNs = () => bucketsInBar * bucketNs;
  const swatch = (band) => html("span", { class: "swatch", style: `background: ${band.colour}` });

  function axes(topRate, rateStep) {
    const parts = [];
    const right = LEFT + bars * barWidth;
    for (let rate = 0; rate <= topRate; rate += rateStep) {
      const y = TOP + HEIGHT * (1 - rate / topRate);
      const label = `${rate.toLocaleString("en", { notation: "compact" })}/s`;
      parts.push(svg("line", { x1: LEFT, x2: right, y1: y, y2: y }));
      parts.push(svg("text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, label));
    }
    const pixelNs = barNs() / barWidth;
    const stepNs = roundStep(LEAST_TICK_SPACING * pixelNs);
    for (let ns = 0; LEFT + ns / pixelNs < right - LEAST_TICK_SPACING / 4; ns += stepNs) {
      const place = { x: LEFT + ns / pixelNs, y: TOP + HEIGHT + 17, "text-anchor": "middle" };
      parts.push(svg("text", place, ns ? time(ns) : "0"));
    }
    return parts;
  }

  function draw() {
    const width = chart.clientWidth;
    const plotWidth = width - LEFT - RIGHT;
    bucketsInBar = Math.ceil((buckets * LEAST_BAR_WIDTH) / plotWidth);
    bars = Math.ceil(buckets / bucketsInBar);
    barWidth = plotWidth / bars;

    const shown = shownBands();
    const rate = (calls) => (calls * 1e9) / barNs();
    const total = (_, bar) => sum(shown.map((band) => inBar(band, bar)));
    const peakRate = rate(Math.max(1, ...Array.from({ length: bars }, total)));
    const rateStep = roundStep(peakRate / RATE_TICKS);
    const topRate = rateStep * Math.ceil(peakRate / rateStep);

    const parts = axes(topRate, rateStep);
    for (let bar = 0; bar < bars; bar++) {
      const x = LEFT + bar * barWidth;
      let y = TOP + HEIGHT;
      for (const band of shown.filter((band) => inBar(band, bar))) {
        const height = (HEIGHT * rate(inBar(band, bar))) / topRate;
        y -= height;
        parts.push(svg("rect", { x, y, width: barWidth - 1, height, fill: band.colour }));
      }
    }
    parts.push(svg("path", { class: "cursor" }));
    fill(drawing, { width, height: TOP + HEIGHT + BOTTOM }, []).replaceChildren(...parts);
    moveCursor(cursor);
  }

  function moveCursor(bar) {
    cursor = clamp(bar, 0, bars - 1);
    const outline = `M${LEFT + cursor * barWidth - 0.5} ${TOP}h${barWidth}v${HEIGHT}h${-barWidth}z`;
    drawing.querySelector(".cursor").setAttribute("d", outline);

    const present = shownBands().filter((band) => inBar(band, cursor));
    const total = countOf(sum(present.map((band) => inBar(band, cursor))), "call");
    const span = `${total} in the ${time(barNs())} from ${time(cursor * barNs())}`;
    const figure = (band) => `${band.name} ${count(inBar(band, cursor))}`;
    const figures = present.map((band) => html("span", {}, swatch(band), figure(band)));
    readout.replaceChildren(html("b", {}, span), ...figures);
    fill(chart, {
      "aria-valuemax": bars - 1,
      "aria-valuenow": cursor,
      "aria-valuetext": [span, ...present.map(figure)].join(", "),
    }, []);
  }

  function toggle(band) {
    const attributes = { type: "button", "aria-pressed": true };
    const button = html("button", attributes, swatch(band), band.name);
    button.onclick = () => {
      if (!hidden.delete(band.name)) hidden.add(band.name);
      button.setAttribute("aria-pressed", !hidden.has(band.name));
      draw();
    };
    return button;
  }

  function showFrom(firstCall) {
    passedOver = firstCall;
    hidden.clear();
    legend.replaceChildren(...bands().map(toggle));
    const others = calls.length - passedOver - COLOURS.length;
    deeper.textContent = `Open “other”: ${countOf(others, "rarer call")}`;
    deeper.hidden = others <= 0;
    back.hidden = passedOver === 0;
    draw();
  }

  deeper.onclick = () => {
    showFrom(passedOver + COLOURS.length);
    if (deeper.hidden) back.focus();
  };
  back.onclick = () => {
    showFrom(passedOver - COLOURS.length);
    if (back.hidden) deeper.focus();
  };
  chart.onpointermove = chart.onpointerdown = (event) => {
    const x = event.clientX - chart.getBoundingClientRect().left - LEFT;
    moveCursor(Math.floor(x / barWidth));
  };
  onKeys(chart, {
    ArrowLeft: () => moveCursor(cursor - 1),
    ArrowRight: () => moveCursor(cursor + 1),
    PageUp: () => moveCursor(cursor - BARS_IN_A_PAGE),
    PageDown: () => moveCursor(cursor + BARS_IN_A_PAGE),
    Home: () => moveCursor(0),
    End: () => moveCursor(bars - 1),
  });
  showFrom(0);
  followWidth(chart, draw);
}

if (data.timeline.series.length) showTimeline(document.getElementById("timeline"));
