// Sorting, search and paging for the table of units. Without this script, every row shows.
const [FEWEST_ROWS, MOST_ROWS] = [20, 50];
const table = document.getElementById("units");
const [search, more, status] = ["search", "more", "shown"].map((id) => document.getElementById(id));
const headers = [...table.tHead.rows[0].cells];
const original = [...table.tBodies[0].rows];
const collator = new Intl.Collator(undefined, { numeric: true });
const textColumns = headers.filter((th) => th.matches(".words")).map((th) => th.cellIndex);
const searchable = new Map(
  original.map((row) => [row, textColumns.map((i) => row.cells[i].textContent).join("\n").toLowerCase()]),
);
let rows = original;
// A short list shows whole at first.
const listed = table.querySelectorAll(".in").length;
let limit = listed > MOST_ROWS ? FEWEST_ROWS : Math.max(listed, FEWEST_ROWS);

function draw() {
  const wanted = search.value.trim().toLowerCase();
  const found = rows.filter((row) => searchable.get(row).includes(wanted));
  table.tBodies[0].replaceChildren(...found.slice(0, limit));
  more.hidden = found.length <= limit;
  const [shown, all] = [Math.min(limit, found.length), found.length].map((n) => n.toLocaleString("en"));
  status.textContent = all === "0" ? "No row of this table matches." : `Showing ${shown} of ${all}`;
}

// A cell sorts by the first number in it; "<1%" comes before "1%", and ">99%" after "99%".
function number(text) {
  const value = parseFloat(text.replaceAll("−", "-").replace(/[,<>]/g, ""));
  return value + ({ "<": -0.5, ">": 0.5 }[text[0]] ?? 0);
}

function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const words = header.matches(".words");
  const keyed = original.map((row) => {
    const text = row.cells[header.cellIndex].textContent;
    return [words ? text : number(text), row];
  });
  // An empty cell goes last either way.
  const byNumber = (a, b) => sign * (a - b) || Number.isNaN(a) - Number.isNaN(b);
  keyed.sort(([a], [b]) => (words ? sign * collator.compare(a, b) : byNumber(a, b)));
  rows = keyed.map(([, row]) => row);
  for (const other of headers) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  draw();
}

for (const header of headers) header.addEventListener("click", () => sortBy(header));
search.addEventListener("input", draw);
more.addEventListener("click", () => {
  limit *= 5;
  draw();
});
search.hidden = false;
draw();
