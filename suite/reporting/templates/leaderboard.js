// The leaderboard of the chosen tasks, and their curves.
function showLeaderboard() {
  const boards = data.boards.filter(board => board.group === byId("group").value && ticked("protocols").includes(board.protocol));
  const chosen = table => records(table).filter(row => ticked("agents").includes(row.agent));
  const order = distinct(boards.flatMap(board => chosen(board.bars).map(row => row.agent)));
  const several = boards.length > 1;
  const notes = distinct(boards.map(board => board.note)).length > 1
    ? boards.map(board => `${board.protocol}: ${board.note || "No agent is left out."}`) : [boards[0]?.note];
  byId("scope").textContent = boards.length ? notes.join(" ") : "No selected protocol has runs on this task.";

  const traces = boards.map((board, k) => {
    const rows = chosen(board.bars), look = PROTOCOLS[board.protocol], means = rows.map(row => estimateOf(row, "mean"));
    const digits = digitsFor(rows.map(row => row.mean));
    return {
      name: board.protocol, mode: "markers", x: rows.map(row => row.mean), error_x: bars(means, look.colour, 1.5),
      y: rows.map(row => order.indexOf(row.agent) + 0.25 * (k - (boards.length - 1) / 2)),
      marker: { size: 8, color: look.colour, symbol: look.symbol },
      ...described(rows.map((row, n) => `${row.agent}, ${board.protocol}: ${withInterval(means[n], digits)}`)),
    };
  });
  plot("means", traces, {
    height: 90 + order.length * (16 + 8 * boards.length), showlegend: several, legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: { title: { text: `mean ${boards[0]?.metric ?? ""}, 95% interval` }, automargin: true },
    yaxis: { tickvals: [...order.keys()], ticktext: order.map(escaped), range: [order.length - 0.5, -0.5], automargin: true, zeroline: false },
  });

  if (several) {
    const shown = ["mean", "rank", "95% interval"], tables = boards.map(board => chosen(board.shown));
    const columns = shown.flatMap(name => boards.map(board => `${name}, ${board.protocol}`));
    const rows = order.map(agent => [agent, ...shown.flatMap(name => tables.map(table => table.find(row => row.agent === agent)?.[name]))]);
    showTable(byId("board"), `protocols ${byId("group").value}`, ["agent", ...columns], rows);
  } else {
    // The score comes straight after the name, so that a phone shows it.
    const all = boards[0]?.shown.columns ?? [], last = ["kind", "class"];
    const columns = distinct(["agent", "mean", "rank", "95% interval", ...all.filter(name => !last.includes(name)), ...last]).filter(name => all.includes(name));
    showTable(byId("board"), `leaderboard ${byId("group").value} ${boards[0]?.protocol ?? ""}`, columns, boards.flatMap(board => chosen(board.shown)).map(row => columns.map(name => row[name])));
  }
}

const STATISTICS = { mean: "mean", cvar_10: "10% CVaR (mean of the worst 10%)", cvar_1: "1% CVaR (mean of the worst 1%)" };
const curveName = point => `${point.task}, against ${point.sweep} (${point.held})`;
const points = records(data.curves);

function showCurves() {
  const tasks = data.boards.find(board => board.group === byId("group").value)?.tasks ?? [];
  const bySize = (a, b) => (b.sweep === "size") - (a.sweep === "size");
  offerOptions("curve", distinct(points.filter(point => tasks.includes(point.task)).toSorted(bySize).map(curveName)));
  const all = points.filter(point => curveName(point) === byId("curve").value), name = byId("statistic").value;
  byId("against-data").hidden = !all.length;
  if (!all.length) return;
  const digits = digitsFor(all.map(point => point[name]));
  const sweep = all[0].sweep, isCategorical = sweep === "behavior", isSize = ["size", "trajectories"].includes(sweep);
  const breadth = level => (data.behaviors.includes(level) ? data.behaviors.indexOf(level) : data.behaviors.length / 2);
  const levels = distinct(all.map(point => point.level)).sort((a, b) => (isCategorical ? breadth(a) - breadth(b) : a - b));
  const pairs = data.priority.filter(agent => ticked("agents").includes(agent)).flatMap(agent => ticked("protocols").map(protocol => [agent, protocol]));
  const listed = pairs.map(([agent, protocol]) => all.filter(point => point.agent === agent && point.protocol === protocol)).filter(rows => rows.length);
  const drawn = listed.slice(0, data.maxLines);
  const labelOf = ({ agent, protocol }) => (ticked("protocols").length > 1 ? `${agent}, ${protocol}` : agent);
  const traces = drawn.map((rows, k) => {
    rows.sort((a, b) => levels.indexOf(a.level) - levels.indexOf(b.level));
    const { agent, protocol } = rows[0], color = agents.get(agent).colour, look = PROTOCOLS[protocol];
    const label = labelOf(rows[0]);
    // Behaviour policies are categories, so their points can be offset. Numeric levels are not.
    const place = row => (isCategorical ? levels.indexOf(row.level) + 0.7 * ((k + 0.5) / drawn.length - 0.5) : Number(row.level));
    return {
      name: escaped(label), mode: isCategorical ? "markers" : "lines+markers", x: rows.map(place), y: rows.map(row => row[name]),
      error_y: bars(rows.map(row => estimateOf(row, name)), color, 1), line: { color, dash: look.dash }, marker: { color, size: 8, symbol: markerOf(agent)[0] + look.filling },
      ...described(rows.map(row => `${label} at ${row.level}: ${withInterval(estimateOf(row, name), digits)}`)),
    };
  });
  const lines = ticked("protocols").length > 1 ? ticked("protocols").map(protocol => key(`${protocol}: ${PROTOCOLS[protocol].dash} lines`)) : [];
  byId("legend").replaceChildren(...distinct(drawn.map(rows => rows[0].agent)).map(agentKey), ...lines,
    listed.length > drawn.length ? `The chart has ${drawn.length} of the table's ${listed.length} lines. Untick agents above to see the others.` : "");
  const cells = row => (row ? [fixed(row[name], digits), interval(row[`${name}_low`], row[`${name}_high`], digits)] : ["", ""]);
  const table = listed.map(rows => [labelOf(rows[0]), ...levels.flatMap(level => cells(rows.find(row => row.level === level)))]);
  showTable(byId("points"), `${name} ${byId("curve").value}`, ["agent", ...levels.flatMap(level => [level, `interval at ${level}`])], table);
  plot("curves", traces, {
    // Points at one level can hide each other, so hovering lists them all.
    height: 420, showlegend: false, hovermode: isCategorical || phone.matches ? "closest" : "x unified",
    xaxis: { title: { text: data.axes[sweep] }, type: isSize ? "log" : "linear", zeroline: false, automargin: true, tickvals: isCategorical ? [...levels.keys()] : levels.map(Number), ticktext: levels.map(escaped) },
    yaxis: { title: { text: STATISTICS[name] }, automargin: true },
  });
}
