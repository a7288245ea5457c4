"use strict";
const root = document.documentElement;
const search = document.getElementById("search");
root.classList.add("has-script");

// A section shows a page of the items that match the search and its own pressed chips.
const sections = [...document.querySelectorAll("section[data-page]")].map((element) => {
  const footer = Object.assign(document.createElement("p"), { className: "footer" });
  const tally = footer.appendChild(document.createElement("span"));
  const more = footer.appendChild(Object.assign(document.createElement("button"), { className: "chip" }));
  const section = { element, tally, more, items: [...element.querySelectorAll(".item")], limit: +element.dataset.page };
  tally.setAttribute("aria-live", "polite");
  more.textContent = "Show more";
  more.addEventListener("click", () => {
    section.limit *= 4;
    refresh(section);
  });
  element.append(footer);
  return section;
});

function refresh(section) {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = {};
  for (const chip of pressed(section)) (wanted[chip.dataset.filter] ??= []).push(chip.value);
  let matches = 0;
  for (const item of section.items) {
    const fits =
      Object.entries(wanted).every(([name, values]) => item.dataset[name].split(" ").some((has) => values.includes(has))) &&
      words.every((word) => (item.searchText ??= item.textContent.toLowerCase()).includes(word));
    item.hidden = !fits || ++matches > section.limit;
  }
  const shown = Math.min(matches, section.limit);
  const counts = `Showing ${shown.toLocaleString("en")} of ${section.items.length.toLocaleString("en")}.`;
  section.tally.textContent = shown === section.items.length ? "" : matches ? counts : "Nothing matches the filter.";
  section.more.hidden = matches <= section.limit;
}

function pressed(section) {
  return section.element.querySelectorAll("[data-filter][aria-pressed=true]");
}

// A link may lead to an item that a filter or the page size hides.
function reveal(id) {
  const target = document.getElementById(id);
  if (!target?.hidden) return;
  const section = sections.find(({ items }) => items.includes(target));
  search.value = "";
  for (const chip of pressed(section)) chip.ariaPressed = false;
  section.limit = Math.max(section.limit, section.items.indexOf(target) + 1);
  sections.forEach(refresh);
  target.scrollIntoView();
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  const chip = target.closest("[data-filter]");
  const fold = target.closest(".matrix tr:not(.more)")?.querySelector(".fold");
  if (link) {
    reveal(link.hash.slice(1));
  } else if (chip) {
    chip.ariaPressed = chip.ariaPressed !== "true";
    sections.forEach(refresh);
  } else if (fold) {
    fold.ariaExpanded = fold.closest("tbody").classList.toggle("open");
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.style.colorScheme = dark ? "light" : "dark";
});
search.addEventListener("input", () => sections.forEach(refresh));
addEventListener("hashchange", () => reveal(location.hash.slice(1)));
sections.forEach(refresh);
reveal(location.hash.slice(1));
