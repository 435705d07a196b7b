
// Keeps the rows that have every word of the query and, of the threads, those with the chosen status.
const controls = document.getElementById("filter");
const [query, chosen] = controls.querySelectorAll("input, select");
const lists = [...document.querySelectorAll(".list")].map(list => [
  list.querySelector("output"),
  [...list.querySelectorAll("tbody tr")].map(row => [row, [...row.cells].map(c => c.textContent).join(" ").toLowerCase()]),
]);
controls.hidden = false;
controls.oninput = () => {
  const words = query.value.toLowerCase().split(/\s+/);
  for (const [counter, rows] of lists) {
    for (const [row, text] of rows) {
      const hasStatus = !chosen.value || !row.dataset.is || row.dataset.is.split(" ").includes(chosen.value);
      row.hidden = !(hasStatus && words.every(word => text.includes(word)));
    }
    const shown = rows.filter(([row]) => !row.hidden).length;
    counter.value = shown < rows.length ? `${shown} of ${rows.length} match` : "";
  }
};
