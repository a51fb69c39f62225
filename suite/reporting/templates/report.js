// Setting the page up.
async function loadPlotly() {
  const packed = Uint8Array.from(atob(byId("plotly").textContent), letter => letter.charCodeAt(0));
  const source = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(element("script", {}, source));
}

function show() {
  if (data.coverage.length) showCoverage();
  showLeaderboard();
  showCurves();
}

offerBoxes("agents", [...agents.keys()], () => true);
const tickAll = checked => element("button", { onclick: event => { tick("agents", () => checked); event.target.dispatchEvent(new Event("change", { bubbles: true })); } }, checked ? "all" : "none");
byId("agents").append(tickAll(true), " ", tickAll(false));
offerBoxes("protocols", distinct(data.boards.map(board => board.protocol)), protocol => protocol === data.boards[0].protocol);
offerOptions("group", distinct(data.boards.map(board => board.group)), data.main);
offerOptions("statistic", Object.keys(STATISTICS), "mean", name => STATISTICS[name]);
for (const part of document.querySelectorAll("[data-table]")) {
  const name = part.dataset.table, table = data.tables[name];
  // A row's name comes first, where it stays in view.
  const first = Math.max(table.columns.indexOf("agent"), 0), moved = row => [row[first], ...row.toSpliced(first, 1)];
  showTable(part.lastElementChild, name, moved(table.columns), table.data.map(moved));
}
// A square's full list appears below its map, so that it hides nothing.
for (const square of document.querySelectorAll(".regime")) {
  square.onfocus = () => square.closest(".map").lastElementChild.replaceChildren(square.querySelector("template").content.cloneNode(true));
}
await loadPlotly();
document.addEventListener("change", event => { remember(event.target.closest("[id]")); show(); });
phone.addEventListener("change", show);
// Charts have a width in pixels, which must fit the paper.
addEventListener("beforeprint", () => { for (const chart of document.querySelectorAll(".js-plotly-plot")) Plotly.relayout(chart, { width: 660 }); });
addEventListener("afterprint", show);
show();
// The charts have moved what the address points to.
byId(location.hash.slice(1))?.scrollIntoView();
document.body.dataset.ready = "yes";
