"use strict";
// Draws each .plot from the JSON that follows it.

const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#1c2430"]; // safe for colour blindness
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"]; // one for each round of the colours
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x"];
// On a touch screen a swipe scrolls the page, until the reader picks zoom or pan from the plot's bar.
const DRAG = matchMedia("(pointer: coarse)").matches ? false : "zoom";
const WHEELS = ["front left", "front right", "rear left", "rear right"];
const SHADES = { attack: "214,48,36", fault: "220,160,20", gap: "90,100,115", link: "140,100,200", overrun: "140,100,200" };
const SHADE_NAMES = { attack: "alarm", gap: "not watched" };
const PANEL_GAP = 16; // pixels
const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "autosize",
  // Listed in full, since the default bar may hold a button that uploads the chart.
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "autoScale2d", "toImage"]],
};

function page(height) {
  const axis = {
    gridcolor: "rgba(28,36,48,0.07)",
    zerolinecolor: "rgba(28,36,48,0.18)",
    automargin: true,
    exponentformat: "none",
    minorloglabels: "complete",
    title: { font: { size: 12 } },
  };
  return {
    height,
    dragmode: DRAG,
    margin: { l: 70, r: 10, t: 30, b: 42 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#3a4452" },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemwidth: innerWidth < 600 ? 30 : 44 },
    template: { layout: { colorway: COLOURS, xaxis: axis, yaxis: axis } },
  };
}

// A line right across the plot. As a shape it has a name in the legend, and the axis stretches to hold it.
function limitShape({ axis, name, at }) {
  const across = axis === "x" ? "y" : "x";
  return {
    type: "line",
    name,
    showlegend: true,
    line: { color: `rgb(${SHADES.attack})`, width: 2, dash: "dash" },
    [`${axis}0`]: at,
    [`${axis}1`]: at,
    [`${across}ref`]: "paper",
    [`${across}0`]: 0,
    [`${across}1`]: 1,
  };
}

function plain(plot, figure) {
  const traces = figure.traces.map((trace, i) => {
    const round = Math.floor(i / COLOURS.length) % DASHES.length;
    const color = COLOURS[i % COLOURS.length];
    return { ...trace, line: { ...trace.line, color, dash: DASHES[round] }, marker: { color, symbol: SYMBOLS[round] } };
  });
  const layout = { ...page(traces.length > COLOURS.length ? 460 : 360), ...figure.layout };
  if (figure.limit) layout.shapes = [limitShape(figure.limit)];
  return Plotly.newPlot(plot, traces, layout, CONFIG);
}

function unpack(text, Type) {
  const bytes = atob(text);
  const array = new Uint8Array(bytes.length);
  for (let i = 0; i < bytes.length; i++) array[i] = bytes.charCodeAt(i);
  return new Type(array.buffer);
}

// One filled trace for each kind: a thousand layout shapes would take seconds. The outline keeps a short alarm
// visible in a long drive.
function shading(figure) {
  const common = { mode: "lines", yaxis: "y", hoverinfo: "skip", legendrank: 2000 };
  const traces = Object.entries(SHADES).map(([kind, rgb]) => {
    const spans = figure.spans.filter((span) => span[0] === kind);
    return {
      ...common,
      name: SHADE_NAMES[kind] ?? kind,
      x: spans.flatMap(([, start, end]) => [start, start, end, end, start, null]),
      y: spans.flatMap(() => [-1, 2, 2, -1, -1, null]),
      fill: "toself",
      fillcolor: `rgba(${rgb},${kind === "gap" ? 0.25 : 0.12})`,
      line: { width: 1, color: `rgba(${rgb},0.4)` },
    };
  });
  traces.push({
    ...common,
    name: "clock step",
    x: figure.steps_s.flatMap((at) => [at, at, null]),
    y: figure.steps_s.flatMap(() => [0, 1, null]),
    line: { width: 1, color: "#5b6675", dash: "dot" },
  });
  return traces.filter((trace) => trace.x.length);
}

// The range as one filled outline for each unbroken run of rows, less `base`.
function band(x, low, high, base) {
  const outline = { x: [], y: [] };
  const draw = (i, edge) => (outline.x.push(x[i]), outline.y.push(edge[i] - (base?.[i] ?? 0)));
  for (let start = 0, end = 0; start < x.length; start = ++end) {
    while (end < x.length && !isNaN(low[end] + high[end])) end++;
    if (end === start) continue;
    for (let i = start; i < end; i++) draw(i, high);
    for (let i = end - 1; i >= start; i--) draw(i, low);
    outline.x.push(null), outline.y.push(null);
  }
  const style = { fill: "toself", fillcolor: "rgba(40,90,160,0.22)", mode: "lines", line: { width: 0 } };
  return { ...outline, ...style, name: "range", legendgroup: "range", legendrank: 1500, hoverinfo: "skip" };
}

function wheelTraces(rows, picked) {
  const take = (value) => Float64Array.from(picked, value);
  const x = take((i) => rows.axis[i]);
  const [speed, fl, fr, rl, rr, low, high] = rows.speeds.map((line) => take((i) => line[i]));
  const wheels = [fl, fr, rl, rr];
  const traces = wheels.flatMap((wheel, w) => {
    const common = { x, mode: "lines", name: WHEELS[w], legendgroup: WHEELS[w], line: { color: COLOURS[w], width: 1.3 } };
    const echo = { ...common, showlegend: false, hoverinfo: "skip" };
    // A wheel that is left out for one update still needs a length, so each run reaches the next row.
    const lane = { x: [], y: [] };
    picked.forEach((row, at) => {
      const out = (i) => (rows.untrusted[i] >> w) & 1;
      if (!out(row)) return;
      if (!at || !out(picked[at - 1])) lane.x.push(x[at]), lane.y.push(w);
      if (!out(picked[at + 1])) lane.x.push(x[at + 1] ?? x[at], null), lane.y.push(w, null);
    });
    return [
      { ...common, y: wheel, yaxis: "y2" },
      { ...echo, y: wheel.map((kph, i) => kph - speed[i]), yaxis: "y3" },
      { ...echo, ...lane, yaxis: "y4", line: { color: COLOURS[w], width: 8 } },
    ];
  });
  const line = { color: "#1c2430", width: 2 };
  const hover = {
    customdata: Array.from(low, (kph, i) => [kph, high[i]]),
    hovertemplate: "%{y:.2f} (%{customdata[0]:.2f} to %{customdata[1]:.2f})",
  };
  return [
    { ...band(x, low, high), yaxis: "y2" },
    { ...band(x, low, high, speed), yaxis: "y3", showlegend: false },
    ...traces,
    { x, y: speed, mode: "lines", name: "recovered speed", line, yaxis: "y2", ...(low.some(isFinite) && hover) },
  ];
}

// The frames on the bus, and a lane for each id or signal that an alarm names first.
function busTraces({ load, lanes }) {
  const traces = lanes.map(([, spans], lane) => ({
    x: spans.flatMap((span) => [...span, null]),
    y: spans.flatMap(() => [lane, lane, null]),
    mode: "lines+markers", // the markers keep a short alarm visible
    line: { color: `rgb(${SHADES.attack})`, width: 8 },
    marker: { symbol: "square", size: 8 },
    yaxis: "y6",
    showlegend: false,
    hoverinfo: "skip",
  }));
  const line = { color: "#5b6675", width: 1.3, shape: "hv" };
  if (load.y.length) traces.push({ ...load, name: "frames a second", mode: "lines", line, yaxis: "y5" });
  return traces;
}

// The panels that have something to show, from the top, with their heights in pixels.
function panelsOf(figure, hasRows) {
  const lanes = (text, names) => ({
    text,
    height: 15 * names.length + 5,
    range: [names.length - 0.4, -0.6],
    tickvals: names.map((_, lane) => lane),
    ticktext: names,
    zeroline: false,
  });
  const named = figure.lanes.map(([name]) => name);
  return {
    ...(hasRows && {
      yaxis2: { text: "speed, km/h", height: 220 },
      yaxis3: { text: "difference from<br>recovered, km/h", height: 100 },
      yaxis4: lanes("left out", ["FL", "FR", "RL", "RR"]),
    }),
    ...(figure.load.y.length && {
      yaxis5: { text: "frames<br>a second", height: hasRows ? 70 : 160, rangemode: "tozero", hoverformat: ",.0f" },
    }),
    ...(named.length && { yaxis6: lanes("", named) }),
  };
}

async function drive(plot, figure) {
  const rows = {
    axis: unpack(figure.axis_s, Float64Array),
    untrusted: unpack(figure.untrusted, Uint8Array),
    speeds: figure.speeds_kph.map((text) => unpack(text, Float32Array)),
  };
  const everyRow = Uint32Array.from(rows.axis, (_, i) => i);
  const overview = unpack(figure.overview, Uint32Array);
  const whole = [0, figure.end_s || 1];
  const shades = shading(figure);
  const panels = panelsOf(figure, everyRow.length);
  const stackHeight = Object.values(panels).reduce((sum, { height }) => sum + height + PANEL_GAP, 0) || 40;

  // The rows in view, and one beyond each edge so that the lines reach it.
  function within(picked, [start, end]) {
    const count = (limit) => picked.reduce((sum, i) => sum + (rows.axis[i] < limit), 0);
    return picked.subarray(Math.max(count(start) - 1, 0), count(end) + 1);
  }

  function show(range) {
    let picked = within(everyRow, range);
    if (picked.length > figure.most_rows) picked = within(overview, range);
    const layout = {
      ...page(110 + stackHeight + (innerWidth < 600 ? 60 : 0)), // a phone's legend takes several lines
      plot_bgcolor: "rgba(0,0,0,0)",
      hovermode: "x unified",
      dragmode: plot.layout?.dragmode ?? DRAG,
      xaxis: { title: { text: "seconds from the start" }, range: [...range], hoverformat: ".3f" },
      yaxis: { range: [0, 1], visible: false, fixedrange: true },
    };
    Object.assign(layout.xaxis, { showgrid: false, zeroline: false, ticks: "outside" });
    // Plotly puts the time axis under the first y axis that has a trace. This one gives it the full height.
    let traces = [{ x: whole, y: [-1, -1], mode: "lines", showlegend: false, hoverinfo: "skip" }, ...shades];
    if (everyRow.length) traces.push(...wheelTraces(rows, picked));
    traces.push(...busTraces(figure));
    let top = stackHeight;
    for (const [name, { height, text, ...more }] of Object.entries(panels)) {
      const domain = [(top - height) / stackHeight, top / stackHeight];
      layout[name] = { title: { text }, domain, fixedrange: true, hoverformat: ".2f", anchor: "x", ...more };
      top -= height + PANEL_GAP;
    }
    // What the reader hid through the legend stays hidden.
    traces = traces.map((trace, i) => ({ ...trace, visible: plot.data?.[i].visible ?? true }));
    return Plotly.react(plot, traces, layout, CONFIG);
  }

  await show(whole);
  plot.on("plotly_relayout", (change) => {
    if (change["xaxis.autorange"]) show(whole);
    else if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) show(plot.layout.xaxis.range);
  });
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("button[data-start]") ?? target.closest("tr")?.querySelector("button[data-start]");
    // Dragging over a reason to copy it also ends in a click.
    if (!button || (button !== target && !getSelection().isCollapsed)) return;
    const [start, end] = [Number(button.dataset.start), Number(button.dataset.end)];
    const margin = Math.max(2, (end - start) / 5);
    document.querySelector(".chosen")?.classList.remove("chosen");
    target.closest("tr").classList.add("chosen");
    show([start - margin, end + margin]);
    plot.scrollIntoView({ block: "nearest" });
  });
}

Promise.all(
  Array.from(document.querySelectorAll(".plot"), (plot) =>
    ({ plain, drive })[plot.dataset.draw](plot, JSON.parse(plot.nextElementSibling.textContent)),
  ),
).then(() => document.body.classList.add("drawn"));
