// A click on a column's heading sorts its table. Cells sort by their data-value, or else by their text.
for (const heading of document.querySelectorAll("th:has(button)")) {
  heading.querySelector("button").addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const compare = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]).map((cell) => cell.dataset.value ?? cell.textContent);
      return isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
    };
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
  });
}
