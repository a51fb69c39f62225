// The pooled curves and the drops of the chosen track, sweep and agents.
const joined = names => new Intl.ListFormat("en-GB").format(names);

// Who leads among the agents with these indices. `sign` is 1 where more is better, and -1 otherwise.
function leadSentences(view, chosen, quantity, sign, digits) {
  const value = k => view[quantity][k][0], name = k => view.agents[k];
  const [first, ...others] = chosen.toSorted((a, b) => sign * (value(b) - value(a)));
  const gap = k => Math.abs(value(first) - value(k)), margin = k => view[`${quantity}_margin`][first][k];
  const claim = sign > 0
    ? `${name(first)} has the highest ${view.metric} at the worst coverage, ${fixed(value(first), digits)}`
    : `${name(first)} has the least drop, ${fixed(value(first), digits)}, from ${fixed(view.levels[0].results[first][0], digits)}`;
  const tied = others.filter(k => margin(k) == null || gap(k) <= margin(k)), next = tied[0] ?? others[0];
  if (others.every(k => margin(k) == null)) return `${claim}. These runs give no interval, so its lead may be chance.`;
  const ends = margin(next) == null ? "" : ` (95% interval ${interval(gap(next) - margin(next), gap(next) + margin(next), digits)})`;
  const significance = tied.length ? `Its lead over ${joined(tied.map(name))} is not significant.` : `Its lead${others.length > 1 ? " over each of the others" : ""} is significant.`;
  return `${claim}. That is ${fixed(gap(next), digits)} ${sign > 0 ? "more" : "less"} than ${name(next)}${ends}. ${significance}`;
}

function verdict(view, chosen, digits) {
  if (!chosen.length) return "Tick an agent.";
  if (chosen.length > 1) return `Of the ticked agents, ${leadSentences(view, chosen, "at_worst", 1, digits)} ${leadSentences(view, chosen, "drop", -1, digits)}`;
  const [k] = chosen;
  return `${view.agents[k]} drops by ${withInterval(view.drop[k], digits)}, to ${fixed(view.at_worst[k][0], digits)}.`;
}

function showCoverage() {
  offerOptions("track", distinct(data.coverage.map(view => view.track)));
  const views = data.coverage.filter(view => view.track === byId("track").value);
  offerOptions("sweep", views.map(view => view.sweep), undefined, sweep => (sweep === "all" ? "mean of all sweeps" : sweep));
  const view = views.find(each => each.sweep === byId("sweep").value), { levels } = view;
  const names = data.priority.filter(agent => view.agents.includes(agent));
  offerBoxes("rivals", names, agent => names.indexOf(agent) < data.maxLines);
  const chosen = ticked("rivals").map(agent => view.agents.indexOf(agent));
  const digits = digitsFor([...view.drop, ...view.at_worst].map(([mean]) => mean));
  const looks = k => ({ color: agents.get(view.agents[k]).colour, symbol: markerOf(view.agents[k])[0], size: 8 });
  byId("verdict").textContent = verdict(view, chosen, digits);
  const meaning = data.sweeps[view.sweep] ?? "The curves join the means of the sweeps' two ends.";
  byId("sweep-note").textContent = `${meaning} A drop is the ${view.metric} at the best coverage minus that at the worst. This pools ${view.tasks} task${view.tasks > 1 ? "s" : ""}.`;

  const hasBehavior = levels.every(level => level.behavior != null);
  byId("pooled-legend").replaceChildren(...chosen.map(k => agentKey(view.agents[k])), hasBehavior ? key("┄ the dataset's own mean") : "");
  const at = level => level.name + (level.u == null ? "" : `, where u is ${level.u.toPrecision(2)}`);
  const curves = chosen.map((k, place) => ({
    mode: "lines+markers", marker: looks(k), line: { color: looks(k).color },
    // The levels are evenly spaced, so agents can be moved apart to keep their bars visible.
    x: levels.map((_, n) => n + 0.08 * (levels.length - 1) * ((place + 0.5) / chosen.length - 0.5)),
    y: levels.map(level => level.results[k][0]), error_y: bars(levels.map(level => level.results[k]), looks(k).color, 0.7),
    ...described(levels.map(level => `${view.agents[k]} at ${at(level)}: ${withInterval(level.results[k], digits)}`)),
  }));
  const behavior = {
    mode: "lines", line: { color: "black", dash: "dot", width: 1 }, x: [...levels.keys()], y: levels.map(level => level.behavior),
    ...described(levels.map(level => `the dataset at ${at(level)}: ${fixed(level.behavior, digits)}`)),
  };
  plot("pooled", hasBehavior ? [...curves, behavior] : curves, {
    height: 380, showlegend: false,
    xaxis: { title: { text: data.axes[view.sweep] ?? "coverage" }, tickvals: [...levels.keys()], ticktext: levels.map(level => level.name), zeroline: false, automargin: true },
    yaxis: { title: { text: `mean ${view.metric}` }, automargin: true },
  });

  const order = chosen.toSorted((a, b) => view.drop[a][0] - view.drop[b][0]);
  plot("drops", order.map((k, place) => ({
    mode: "markers", marker: looks(k), x: [view.drop[k][0]], y: [place], error_x: bars([view.drop[k]], looks(k).color, 1.5),
    ...described([`${view.agents[k]} drops by ${withInterval(view.drop[k], digits)}`]),
  })), {
    height: phone.matches ? 90 + 24 * order.length : 380, showlegend: false,
    xaxis: { title: { text: "drop" }, automargin: true },
    yaxis: { tickvals: [...order.keys()], ticktext: order.map(k => escaped(view.agents[k])), range: [order.length - 0.5, -0.5], automargin: true, zeroline: false },
  });

  const cells = estimate => estimate.map(number => fixed(number, digits)), title = `${view.track} ${view.sweep}`;
  const columns = ["drop", "at_best", "at_worst"].flatMap(name => [name, `${name}_low`, `${name}_high`]);
  showTable(byId("drop-table"), `drops ${title}`, ["agent", ...columns],
    order.map(k => [view.agents[k], ...[view.drop[k], levels[0].results[k], view.at_worst[k]].flatMap(cells)]));
  showTable(byId("pooled-table"), `curves ${title}`, ["agent", "level", "u", "mean", "mean_low", "mean_high"],
    chosen.flatMap(k => levels.map(level => [view.agents[k], level.name, level.u?.toPrecision(3), ...cells(level.results[k])])));
}
