for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const flipped = { ascending: "descending", descending: "ascending" };
    const order = flipped[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);

    const sign = order === "ascending" ? 1 : -1;
    const number = (cell) => parseFloat(cell.dataset.value.replace("inf", "Infinity"));
    const compare = (a, b) => {
      if (!heading.cellIndex) {
        return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      }
      const [x, y] = [number(a), number(b)];
      return isNaN(x) - isNaN(y) || sign * ((x > y) - (x < y)); // A null is last either way.
    };
    const cells = [...body.rows].map((row) => row.cells[heading.cellIndex]);
    body.append(...cells.sort(compare).map((cell) => cell.parentNode));
  });
}
