// A click on a column's heading sorts its table. Cells sort by their data-value, or else by their text, and blanks come last.
for (const heading of document.querySelectorAll("th:has(button)")) {
  heading.querySelector("button").addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const compare = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]).map((cell) => cell.dataset.value ?? cell.textContent);
      if (a === "" || b === "") return (a === "") - (b === "");
      return sign * (isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    };
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort(compare));
  });
}

// A click on a picture shows it large, and another click closes that.
const dialog = document.querySelector("dialog");
dialog.addEventListener("click", () => dialog.close());
for (const button of document.querySelectorAll(".enlarge")) {
  button.type = "button";
  button.addEventListener("click", () => {
    dialog.replaceChildren(button.firstChild.cloneNode(), button.firstChild.alt);
    dialog.showModal();
  });
}

// The ticked swaps join the corrections that the tracks already have. A row names the tracks as the rows before it leave them.
for (const form of document.querySelectorAll(".swaps")) {
  const update = () => {
    const ticked = [...form.querySelectorAll("input:checked")].map((box) => [...JSON.parse(box.dataset.swap), true]);
    const swaps = [...JSON.parse(form.dataset.corrected), ...ticked].sort((a, b) => a[0] - b[0]);
    const names = new Map();
    const quoted = (name) => (/[",\n]/.test(name) ? `"${name.replaceAll('"', '""')}"` : name);
    let text = "frame,animal,other\n";
    for (const [frame, one, other, isNew] of swaps) {
      const [a, b] = [one, other].map((name) => names.get(name) ?? name);
      if (isNew) names.set(one, b).set(other, a);
      text += `${frame},${quoted(a)},${quoted(b)}\n`;
    }
    form.querySelector("pre").textContent = text;
    form.querySelector("a").href = "data:text/csv;charset=utf-8," + encodeURIComponent(text);
  };
  form.addEventListener("change", update);
  update();
}
