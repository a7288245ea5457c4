"use strict";
// The address holds the filters and the linked item, as in #q=orders&status=failed&to=finding-3.
// Each entry of the history holds the rest of the reader's place.
const root = document.documentElement;
const [search, clear] = ["search", "clear"].map((id) => document.getElementById(id));
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
const number = (count) => count.toLocaleString("en");
const chips = all("[data-filter]");
const folds = all(".matrix .item, details");
root.classList.add("has-script");

const sections = all("section[data-page]").map((element) => {
  const tally = create("p", { className: "tally", ariaLive: "polite" });
  const more = create("button", { className: "chip", type: "button" });
  const heading = element.querySelector(".heading");
  heading.insertBefore(tally, heading.querySelector(".aside"));
  element.appendChild(create("p", { className: "footer" })).append(more);
  const page = +element.dataset.page;
  return { tally, more, page, limit: page, items: all(".item", element), chips: all("[data-filter]", element) };
});
const stops = all("a, button, input, summary, .graph");

function refresh() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const section of sections) refreshSection(section, words);
  clear.hidden = !words.length && !chips.some(isPressed);
}

// Chips of one kind add up, and each counts what it would show beside the search and the other kinds.
function refreshSection({ items, chips, limit, tally, more }, words) {
  const pressed = chips.filter(isPressed);
  const has = (item, chip) => item.dataset[chip.dataset.filter].split(" ").includes(chip.value);
  const fits = (item, wanted) =>
    wanted.every(({ dataset }) => wanted.some((chip) => chip.dataset.filter === dataset.filter && has(item, chip)));
  const found = items.filter((item) => words.every((word) => (item.words ??= item.textContent.toLowerCase()).includes(word)));
  for (const chip of chips) {
    const wanted = [chip, ...pressed.filter((other) => other.dataset.filter !== chip.dataset.filter)];
    chip.querySelector("b").textContent = number(found.filter((item) => fits(item, wanted)).length);
  }
  const ranks = new Map(found.filter((item) => fits(item, pressed)).map((item, rank) => [item, rank]));
  for (const item of items) {
    item.classList.toggle("unmatched", !ranks.has(item));
    item.classList.toggle("later", ranks.get(item) >= limit);
  }
  const left = ranks.size - limit;
  tally.textContent = [
    words.length || pressed.length ? `${number(ranks.size)} of ${number(items.length)} match.` : "",
    left > 0 ? `The first ${number(limit)} of ${number(ranks.size)} are shown.` : "",
    items.some((item) => item.matches(".linked:is(.unmatched, .later)")) ? "The linked one is shown as well." : "",
  ].filter(Boolean).join(" ");
  more.textContent = `Show more (${number(left)} left)`;
  more.hidden = left <= 0;
}

function isPressed(chip) {
  return chip.ariaPressed === "true";
}

function isOpen(fold) {
  return fold.open ?? fold.classList.contains("open");
}

function setOpen(fold, open) {
  if ("open" in fold) fold.open = open;
  else fold.querySelector(".fold").ariaExpanded = fold.classList.toggle("open", open);
}

function address(target = "") {
  const filters = new URLSearchParams(chips.filter(isPressed).map((chip) => [chip.dataset.filter, chip.value]));
  if (search.value) filters.set("q", search.value);
  if (filters.size && target) filters.set("to", target);
  return filters.size || target ? `#${filters.size ? filters : target}` : location.href.split("#")[0];
}

function remember(url = location.href, focused = document.activeElement) {
  const open = folds.flatMap((fold, index) => (isOpen(fold) ? [index] : []));
  const place = { open, limits: sections.map(({ limit }) => limit), focus: stops.indexOf(focused), top: scrollY };
  try {
    history.replaceState(place, "", url);
  } catch {
    // Browsers limit how often a page may do this, and the next call makes up for it.
  }
}

function markLinked(target) {
  for (const item of all(".linked")) item.classList.remove("linked");
  target?.classList.add("linked");
}

function restore() {
  const hash = location.hash.slice(1);
  const filters = new URLSearchParams(hash.includes("=") ? hash : { to: hash });
  const target = document.getElementById(filters.get("to"));
  const place = history.state;
  search.value = filters.get("q") ?? "";
  for (const chip of chips) chip.ariaPressed = filters.getAll(chip.dataset.filter).includes(chip.value);
  markLinked(target);
  if (place) {
    const open = new Set(place.open);
    folds.forEach((fold, index) => setOpen(fold, open.has(index)));
    sections.forEach((section, index) => (section.limit = place.limits[index] ?? section.page));
  }
  refresh();
  if (place) {
    stops[place.focus]?.focus({ preventScroll: true });
    scrollTo(0, place.top);
  } else if (target) {
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  }
}

function filtersChanged() {
  markLinked(null);
  refresh();
  remember(address());
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  const chip = event.target.closest("[data-filter]");
  const row = event.target.closest(".matrix tr:not(.more)")?.closest(".item");
  const section = sections.find(({ more }) => more === event.target);
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    remember(location.href, link);
    history.pushState(null, "", address(link.hash.slice(1)));
    restore();
  } else if (chip) {
    chip.ariaPressed = !isPressed(chip);
    filtersChanged();
  } else if (section) {
    const next = section.items.find((item) => item.matches(".later"));
    section.limit *= 4;
    refresh();
    next.querySelector("a, button, summary").focus();
  } else if (row && !link) {
    setOpen(row, !isOpen(row));
  }
  remember();
});
clear.addEventListener("click", () => {
  search.value = "";
  for (const chip of chips) chip.ariaPressed = false;
  search.focus({ preventScroll: true });
  filtersChanged();
});
search.addEventListener("input", filtersChanged);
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

// The bar at the top, and the head of the table of DAGs, stay in view and cover what scrolls under them.
const stuck = (element) => (element && getComputedStyle(element).position === "sticky" ? element.offsetHeight : 0);
const bar = document.querySelector("nav");
new ResizeObserver(() => root.style.setProperty("--nav", `${stuck(bar)}px`)).observe(bar);
document.addEventListener("focusin", ({ target }) => {
  const covered = stuck(bar) + stuck(target.closest(".matrix")?.querySelector("thead th")) + 8;
  requestAnimationFrame(() => {
    const { top, bottom } = target.getBoundingClientRect();
    if (target.matches("main :focus-visible") && top < covered && bottom > 0) scrollBy(0, top - covered);
  });
});

// A graph has a size once it is shown, and then moves to its marked tasks.
const opening = new ResizeObserver((entries) => {
  for (const { target: graph } of entries) {
    const mark = graph.querySelector(".node.error") ?? graph.querySelector(".node.warning");
    if (!mark || !graph.clientWidth) continue;
    const [node, frame] = [mark, graph].map((element) => element.getBoundingClientRect());
    graph.scrollBy(node.x + node.width / 2 - frame.x - frame.width / 2, node.y + node.height / 2 - frame.y - frame.height / 2);
  }
});
for (const graph of all(".graph")) opening.observe(graph);

history.scrollRestoration = "manual";
addEventListener("popstate", restore);
addEventListener("scrollend", () => remember());
restore();
