// Menus and checkboxes. A reader's choices are kept in the address, and outrank a control's default.
const choices = new URLSearchParams(location.search);
const boxes = id => [...byId(id).querySelectorAll("input")];
const ticked = id => boxes(id).filter(box => box.checked).map(box => box.value);
const tick = (id, isTicked) => { for (const box of boxes(id)) box.checked = isTicked(box.value); };
const offers = (controls, values) => JSON.stringify(controls.map(control => control.value)) === JSON.stringify(values);

function offerOptions(id, values, usual, label = value => value) {
  const menu = byId(id);
  if (!offers([...menu.options], values)) menu.replaceChildren(...values.map(value => new Option(label(value), value)));
  menu.value = [choices.get(id), usual, values[0]].find(value => values.includes(value));
}

function offerBoxes(id, values, isUsual) {
  const fieldset = byId(id), labelled = value => element("label", {}, element("input", { type: "checkbox", value }), " ", value);
  if (!offers(boxes(id), values)) fieldset.replaceChildren(fieldset.firstElementChild, ...values.map(labelled));
  tick(id, choices.has(id) ? value => choices.getAll(id).includes(value) : isUsual);
}

function remember(control) {
  const values = control.matches("select") ? [control.value] : ticked(control.id);
  choices.delete(control.id);
  for (const value of values.length ? values : [""]) choices.append(control.id, value);
  history.replaceState(null, "", `?${choices}#${control.closest("#coverage") ? "coverage" : "leaderboard"}`);
}
