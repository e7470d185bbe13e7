for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => {
    const table = header.closest("table");
    const previousOrder = header.getAttribute("aria-sort");
    const isDescending = previousOrder
      ? previousOrder === "ascending"
      : header.classList.contains("number");
    for (const cell of table.querySelectorAll("th")) cell.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    // An empty cell has no rank, and sorts last in both directions.
    const getSortKey = (row) =>
      row.cells[header.cellIndex].dataset.rank * (isDescending ? -1 : 1) || Number.MAX_SAFE_INTEGER;
    const body = table.tBodies[0];
    body.append(...[...body.rows].sort((left, right) => getSortKey(left) - getSortKey(right)));
  });
}
