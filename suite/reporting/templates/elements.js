// The page's data, and the tables and charts that its sections share.
// Names come from users, so they reach the page only as text nodes, and Plotly only through `escaped`.
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const agents = new Map(data.agents);
const distinct = values => [...new Set(values)];
const escaped = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const records = table => table.data.map(row => Object.fromEntries(table.columns.map((name, k) => [name, row[k]])));
const NAMES = ["agent", "kind", "class", "implementation", "protocol", "task", "group", "behavior", "claim", "verdict", "study", "predicted", "control", "selector", "sweep", "held", "source", "unit", "measure", "within", "metric", "level"];
// Agents can share a colour, so each has a marker too: Plotly's name for it, and its character.
const MARKERS = Object.entries({ circle: "●", square: "■", diamond: "◆", "triangle-up": "▲", "triangle-down": "▼", cross: "✚", x: "✖", star: "★" });
const markerOf = agent => MARKERS[data.priority.indexOf(agent) % MARKERS.length];
const phone = matchMedia("(max-width: 40rem)");
const PROTOCOLS = {
  default: { colour: "#0072B2", symbol: "circle", dash: "solid", filling: "" },
  offline: { colour: "#E69F00", symbol: "square", dash: "dash", filling: "-open" },
  oracle: { colour: "#009E73", symbol: "diamond", dash: "dot", filling: "-open-dot" },
};

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Raw returns can be too small for one decimal place.
const digitsFor = numbers => (numbers.some(number => Math.abs(number) >= 2) ? 1 : 3);
const fixed = (number, digits = 1) => number?.toFixed(digits).replace(/^-(?=[0.]+$)/, "");
const interval = (low, high, digits) => (low == null ? "" : `${fixed(low, digits)} to ${fixed(high, digits)}`);
const withInterval = ([mean, low, high], digits) => fixed(mean, digits) + (low == null ? "" : ` (${interval(low, high, digits)})`);
const key = (...parts) => element("span", { className: "key" }, ...parts);
const agentKey = agent => key(element("span", { style: `color: ${agents.get(agent).colour}` }, markerOf(agent)[1]), " ", agent);

const breakable = name => name.split(/(?<=_)/).flatMap(part => [part, element("wbr", {})]);

// A table that sorts when a heading is pressed, and a button that saves it as it stands.
function showTable(place, name, columns, rows) {
  const body = element("tbody", {});
  const className = column => (NAMES.includes(column) ? "name" : "");
  const content = (value, column) => (column === "agent" && agents.has(value) ? element("a", { href: agents.get(value).link }, value) : String(value ?? ""));
  const fill = () => body.replaceChildren(...rows.map(row =>
    element("tr", {}, ...row.map((value, k) => element("td", { className: className(columns[k]) }, content(value, columns[k]))))));
  const headings = columns.map((column, k) => {
    const heading = element("th", { className: className(column), title: data.meanings[column] ?? "" }, element("button", {}, ...breakable(column)));
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      const number = value => (typeof value === "boolean" ? Number(value) : parseFloat(value));
      const order = NAMES.includes(column)
        ? (a, b) => sign * String(a).localeCompare(String(b), "en", { numeric: true })
        : (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b));
      rows.sort((a, b) => order(a[k], b[k]));
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      fill();
    };
    return heading;
  });
  const save = () => {
    const text = [columns, ...rows].map(row => row.map(value => `"${String(value ?? "").replaceAll('"', '""')}"`).join(",")).join("\n");
    // The byte order mark tells a spreadsheet that the file is UTF-8.
    element("a", { download: `${`${data.name} ${name}`.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/-$/, "")}.csv`, href: URL.createObjectURL(new Blob(["\ufeff", text, "\n"], { type: "text/csv" })) }).click();
  };
  fill();
  place.replaceChildren(
    element("div", { className: "wide", tabIndex: 0 }, element("table", { className: "sortable" }, element("thead", {}, element("tr", {}, ...headings)), body)),
    element("button", { className: "download", onclick: save }, "Download as CSV"));
}

function plot(id, traces, layout) {
  const shared = { font: { family: "system-ui, sans-serif" }, margin: { t: 10, r: 10, b: 40, l: 10 }, dragmode: false, hovermode: "closest" };
  const chart = byId(id), readout = chart.nextElementSibling;
  chart.style.height = `${layout.height}px`;
  Plotly.react(id, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
  chart.removeAllListeners("plotly_hover");
  chart.on("plotly_hover", ({ points }) => { readout.textContent = points.map(point => point.data.descriptions[point.pointNumber]).join("; "); });
  const stops = traces.flatMap((trace, curveNumber) => trace.descriptions.map((text, pointNumber) => ({ text, curveNumber, pointNumber })));
  let at = -1;
  readout.textContent = "";
  chart.onkeydown = event => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!step || !stops.length) return;
    event.preventDefault();
    at = Math.min(Math.max(at + step, 0), stops.length - 1);
    readout.textContent = stops[at].text;
    Plotly.Fx.hover(id, [stops[at]]);
  };
}

// The text of each point. On a phone a pop-up would cover the chart, so it is only written below it.
const described = descriptions => ({ descriptions, hoverinfo: phone.matches ? "none" : "text", hovertext: descriptions.map(escaped) });

// An estimate is [mean, low, high]. One with no interval has no bar.
const estimateOf = (row, name) => [row[name], row[`${name}_low`], row[`${name}_high`]];
const bars = (estimates, color, thickness) => ({
  array: estimates.map(([mean, , high]) => (high ?? mean) - mean),
  arrayminus: estimates.map(([mean, low]) => mean - (low ?? mean)),
  width: 0, color, thickness,
});

