// Search, sorting and paging. Without this script, the page still shows its top list.
const tables = JSON.parse(document.getElementById("rows").textContent);
const [search, status, cards, more, fewer] = ["search", "shown", "cards", "more", "fewer"].map(
  (id) => document.getElementById(id),
);
const [FEWEST_ROWS, MOST_ROWS, MOST_CARDS, GROWTH] = [20, 50, 3, 5];
const collator = new Intl.Collator(undefined, { numeric: true });
const commas = (count) => count.toLocaleString("en");

// These letters are not a plain letter with an accent, so Unicode does not decompose them.
const LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", ı: "i" };

// Text without its case, accents, spaces and punctuation, or the "chr" of a chromosome.
function plain(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/(^|[^a-z])chr(?=[\s_]*(\d|(x|y|mt?)(?![a-z])))/g, "$1")
    .replace(/[^\p{L}\p{N}]/gu, "")
    .replace(/[ßæœøłđðþı]/g, (letter) => LETTERS[letter]);
}

// A cell sorts by the first number in it; "<1%" comes before "1%", and ">99%" after "99%".
function number(text) {
  const [digits, power = 0] = text.replaceAll("−", "-").replace(/[,<>]/g, "").split(" ")[0].split("e");
  const value = parseFloat(digits) + ({ "<": -0.5, ">": 0.5 }[text[0]] ?? 0);
  // A p-value can be too small for a float, so numbers are compared by their sign and their log.
  return value === 0 ? 0 : Math.sign(value) * (1e5 + Math.log10(Math.abs(value)) + Number(power));
}

class Listing {
  constructor({ id, rows, listed, sentences }) {
    this.table = document.getElementById(id);
    this.headers = [...this.table.tHead.rows[0].cells];
    this.original = rows.map((row, place) => ({ cells: row.split("\t"), listed: place < listed }));
    this.rows = this.original;
    this.sentences = sentences;
    for (const header of this.headers) header.addEventListener("click", () => this.sortBy(header));
    new ResizeObserver(() => this.fit()).observe(this.table.closest(".listing"));
  }

  // The rows that hold the query, whole cells first; failing those, the rows that hold each word.
  matching(query) {
    const searched = this.headers.filter((th) => th.matches(".searched")).map((th) => th.cellIndex);
    for (const row of this.rows) row.key ??= `\t${searched.map((i) => plain(row.cells[i])).join("\t")}\t`;
    const phrase = plain(query);
    const words = query.split(/\s+/).map(plain);
    const holding = (parts) => this.rows.filter((row) => parts.every((part) => row.key.includes(part)));
    const found = phrase ? holding([phrase]) : this.rows.filter((row) => row.cells.includes(query));
    const whole = new Set(found.filter((row) => row.key.includes(`\t${phrase}\t`)));
    if (!found.length && phrase) return { rows: holding(words), whole: [] };
    return { rows: [...whole, ...found.filter((row) => !whole.has(row))], whole: [...whole] };
  }

  show(rows) {
    const body = document.createElement("tbody");
    for (const { cells, listed } of rows) {
      const line = body.appendChild(document.createElement("tr"));
      line.classList.toggle("in", listed);
      cells.forEach((text, column) => {
        const cell = line.insertCell();
        cell.textContent = text;
        cell.className = this.headers[column].className;
        if (cell.matches(".chance")) cell.style.setProperty("--p", text.replace(/<1/, "0").replace(">", ""));
      });
    }
    this.table.tBodies[0].replaceWith(body);
    this.fit();
  }

  // A table that fits scrolls with the page. A wider one scrolls in a box, so that its ids can stay.
  fit() {
    const box = this.table.parentElement;
    box.classList.toggle("fits", this.table.offsetWidth <= box.offsetWidth);
  }

  // A row in words. A sentence that needs an empty cell is left out.
  card({ cells }) {
    const filled = (sentence) => [...sentence.matchAll(/\{(\d+)\}/g)].every(([, i]) => cells[i]);
    const [name, ...rest] = this.sentences.filter(filled).map((s) => s.replace(/\{(\d+)\}/g, (_, i) => cells[i]));
    const [card, heading] = ["p", "strong"].map((tag) => document.createElement(tag));
    heading.textContent = name;
    card.append(heading, " ", rest.join(" "));
    return card;
  }

  sortBy(header) {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const words = header.matches(".words");
    const keyed = this.original.map((row) => {
      const text = row.cells[header.cellIndex];
      return [words ? text : number(text), row];
    });
    // An empty cell goes last either way.
    const byNumber = (a, b) => sign * (a - b) || Number.isNaN(a) - Number.isNaN(b);
    keyed.sort(([a], [b]) => (words ? sign * collator.compare(a, b) : byNumber(a, b)));
    this.rows = keyed.map(([, row]) => row);
    for (const other of this.headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    draw();
  }
}

// The first table is the ranking. The others show only what a search finds in them.
const listings = tables.map((table) => new Listing(table));
const [ranking] = listings;
const { listed, printed } = tables[0];
const firstLimit = printed > MOST_ROWS ? FEWEST_ROWS : printed;
let limit = firstLimit;

function draw() {
  const query = search.value.trim();
  const found = listings.map((listing) => ({
    listing,
    ...(query ? listing.matching(query) : { rows: listing === ranking ? listing.rows : [], whole: [] }),
  }));
  for (const { listing, rows } of found) {
    listing.table.closest(".listing").hidden = !rows.length;
    listing.show(rows.slice(0, limit));
  }
  const total = (count) => found.reduce((sum, { rows }) => sum + count(rows.length), 0);
  const [all, shown] = [total((n) => n), total((n) => Math.min(n, limit))];
  status.textContent = all ? `Showing ${commas(shown)} of ${commas(all)}` : `No match for “${query}”. ${status.dataset.absent}`;

  const kind = found.some(({ whole }) => whole.length) ? "whole" : "rows";
  const few = query && found.reduce((sum, each) => sum + each[kind].length, 0) <= MOST_CARDS;
  cards.replaceChildren(...(few ? found.flatMap((each) => each[kind].map((row) => each.listing.card(row))) : []));

  // A button that was hidden or disabled would lose the focus, so it is only marked.
  more.parentElement.hidden = found.every(({ rows }) => rows.length <= firstLimit);
  more.setAttribute("aria-disabled", shown === all);
  fewer.setAttribute("aria-disabled", limit === firstLimit);
}

function onPress(button, nextLimit) {
  button.addEventListener("click", () => {
    if (button.getAttribute("aria-disabled") === "true") return;
    limit = nextLimit();
    draw();
    if (button === fewer) button.scrollIntoView({ block: "nearest" });
  });
}
onPress(more, () => limit * GROWTH);
onPress(fewer, () => firstLimit);

// Browsers refill a box at different moments after Back, so the page keeps the query itself.
search.value = history.state?.query ?? "";
search.addEventListener("input", () => {
  draw();
  history.replaceState({ query: search.value }, "");
});

// On paper goes the whole top list, whatever is on the screen, below any unit that was looked up.
addEventListener("beforeprint", () => {
  ranking.table.closest(".listing").hidden = false;
  ranking.show(ranking.original.slice(0, Math.max(listed, printed)));
});
addEventListener("afterprint", draw);

search.parentElement.hidden = false;
draw();
