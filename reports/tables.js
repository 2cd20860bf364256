"use strict";
// Search, sorting and a limit on the rows shown. Without it, the page has every row, in its first order.
const collator = new Intl.Collator("en", { numeric: true });
const search = document.querySelector(".search input");

function sortKey(cell) {
  const text = cell.dataset.key ?? cell.textContent.trim();
  return /^-?[\d,]+(\.\d+)?$/.test(text) ? Number(text.replaceAll(",", "")) : text;
}

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
}

function enliven(table) {
  const body = table.tBodies[0];
  const rows = [...body.rows].map((row) => {
    const hosts = [...row.querySelectorAll("[title]")].map((each) => each.title);
    const words = [...[...row.cells].map((cell) => cell.textContent), ...hosts, row.dataset.also ?? ""];
    return { row, text: words.join(" ").toLowerCase() };
  });
  const count = Object.assign(document.createElement("p"), { className: "count" });
  const more = Object.assign(document.createElement("button"), { className: "on-screen", textContent: "Show all" });
  let most = Number(table.dataset.rows);
  table.after(count);

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter(({ text }) => words.every((word) => text.includes(word)));
    const shown = found.slice(0, most);
    const fragment = document.createDocumentFragment();
    shown.forEach(({ row }) => fragment.append(row));
    body.replaceChildren(fragment);
    const [few, many, all] = [shown, found, rows].map((list) => list.length.toLocaleString("en"));
    const matching = found.length < rows.length ? `${many} of ${all} match. ` : "";
    count.replaceChildren(matching, ...(shown.length < found.length ? [`Showing ${few} of ${many}. `, more] : []));
  }

  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      rows.forEach((each) => (each.key = sortKey(each.row.cells[column])));
      // Empty cells come last either way.
      rows.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
      show();
    });
  });
  function showAll() {
    most = Infinity;
    show();
  }

  more.addEventListener("click", showAll);
  if (table.id !== "hosts") window.addEventListener("beforeprint", showAll);
  search.addEventListener("input", show);
  show();
}

if (search) {
  document.querySelector(".search").hidden = false;
  document.querySelectorAll("table[data-rows]").forEach(enliven);
}
