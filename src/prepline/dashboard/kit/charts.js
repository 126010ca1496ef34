// Charts, by Chart.js, in the page's colours. Each has its numbers beneath it for those who cannot see it.

/** Draws once it is in the document, where its colours and width are known. */
customElements.define(
  "page-chart",
  class extends HTMLElement {
    connectedCallback() {
      Object.assign(Chart.defaults, { color: colour("muted"), borderColor: colour("line"), locale: "en-US" });
      Object.assign(Chart.defaults.font, { family: getComputedStyle(this).fontFamily, size: 11.5 });
      this.chart = new Chart(this.firstChild, this.configure());
    }
    disconnectedCallback() {
      this.chart.destroy();
    }
  },
);

function colour(name) {
  const probe = document.body.appendChild(h("span", { style: { color: `var(--${name})` } }));
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}

function hatching(stroke) {
  const pen = h("canvas", { width: 6, height: 6 }).getContext("2d");
  Object.assign(pen, { strokeStyle: stroke, lineWidth: 1.2 });
  pen.stroke(new Path2D("M-1 7L7-1M-1 1L1-1M5 7L7 5"));
  return pen.createPattern(pen.canvas, "repeat");
}

/** Any chart; `configure()` gives the configuration of Chart.js. */
function chart(label, height, configure) {
  const canvas = h("canvas", { role: "img", "aria-label": label });
  return Object.assign(h("page-chart", { style: { height: `${height}px` } }, canvas), { configure });
}

function dataset(type, series, place) {
  const stroke = colour(series.colour ?? `series-${(place % 4) + 1}`);
  const common = { label: series.name, data: series.values, borderColor: stroke, backgroundColor: stroke };
  if (type === "line") {
    const marks = { pointRadius: 2.5, pointStyle: ["circle", "rect", "triangle", "rectRot"][place % 4] };
    return { ...common, ...marks, borderWidth: 2, borderDash: place ? [5, 3] : [], spanGaps: true };
  }
  const hatched = series.hatched ?? place % 2 === 1;
  const look = hatched ? { backgroundColor: hatching(stroke), borderWidth: 1 } : {};
  return {
    ...common,
    ...look,
    borderRadius: 2,
    maxBarThickness: 72,
    categoryPercentage: 0.86,
    barPercentage: 0.94,
  };
}

function axes({ labels, ticks = labels, series, horizontal, stacked, format, axisFormat, fromZero = true }) {
  const callback = (place) => clipped(String(ticks[place]), horizontal ? 26 : 18);
  const names = {
    stacked,
    grid: { display: false },
    ticks: { callback, maxRotation: 0, autoSkip: !horizontal, autoSkipPadding: 14 },
  };
  const counts = series.every(({ values }) => values.every((value) => Number.isInteger(value ?? 0)));
  const amounts = {
    stacked,
    beginAtZero: fromZero,
    border: { display: false },
    grid: { drawTicks: false },
    ticks: {
      padding: 8,
      maxTicksLimit: 5,
      precision: counts ? 0 : undefined,
      callback: (value) => (axisFormat ?? format)(value),
    },
  };
  return horizontal ? { x: amounts, y: names } : { x: names, y: amounts };
}

/**
 * `labels` name the places (`ticks`, if given, do so on the axis); a series is {name, values, colour, hatched}.
 * Other options: horizontal, stacked, format, axisFormat, fromZero, height, of (what the labels are), onPick(place),
 * and `numbers: false` where the same numbers stand beside the chart anyway.
 */
function seriesChart(type, label, given) {
  const options = { format: number, ...given };
  const { labels, series, horizontal, format, onPick } = options;
  const legend = {
    display: series.length > 1,
    align: "end",
    labels: { boxWidth: 10, boxHeight: type === "line" ? 6 : 10, usePointStyle: type === "line" },
  };
  const callbacks = { label: (item) => ` ${item.dataset.label}: ${format(item.raw)}` };
  const height =
    options.height ??
    (horizontal ? 40 + labels.length * (12 + 10 * series.length) + 28 * legend.display : 200);
  const drawn = chart(label, height, () => ({
    type,
    data: { labels: [...labels], datasets: series.map((one, place) => dataset(type, one, place)) },
    options: {
      animation: false,
      maintainAspectRatio: false,
      indexAxis: horizontal ? "y" : "x",
      interaction: { mode: "index", axis: horizontal ? "y" : "x", intersect: false },
      scales: axes(options),
      plugins: { legend, tooltip: { callbacks, padding: 9 } },
      // The handler may remove the chart, which Chart.js is still using.
      onClick: (_, [hit]) => hit && onPick && setTimeout(() => onPick(hit.index)),
    },
  }));
  return h(
    "figure",
    drawn,
    options.numbers !== false && fold("Show the numbers", () => numbersOf(label, options)),
  );
}

function numbersOf(label, { labels, series, format, of = "Value" }) {
  const show = (value) => (value === null ? "–" : format(value));
  const columns = series.map(({ name, values }) => ({
    title: name,
    numeric: true,
    value: (place) => values[place],
    show,
  }));
  return dataTable(label, [{ title: of, value: (place) => labels[place] }, ...columns], [...labels.keys()]);
}

const barChart = (label, options) => seriesChart("bar", label, options);
const lineChart = (label, options) => seriesChart("line", label, options);

/** A sparkline of counts, for a table cell. */
function sparkBars(label, counts, { colour: tone = "series-1", width = 96 } = {}) {
  // The bars are left-aligned, however few there are.
  const values = [...counts, ...Array(Math.max(0, 7 - counts.length)).fill(0)];
  const drawn = chart(label, 24, () => ({
    type: "bar",
    data: {
      labels: [...values.keys()],
      datasets: [{ data: values, backgroundColor: colour(tone), categoryPercentage: 1, barPercentage: 0.82 }],
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      events: [],
      scales: { x: { display: false }, y: { display: false, max: Math.max(...values) } },
      plugins: { legend: { display: false } },
    },
  }));
  drawn.style.width = `${width}px`;
  return drawn;
}
