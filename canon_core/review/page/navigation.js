// The filter, the selection and the layout: renders them, keeps them in the URL, and polls the server for changes.

import * as api from "./api.js";
import * as images from "./images.js";
import { orbit, resetCamera } from "./orbit.js";
import { loadList, loadNextPage, refreshList, refreshStaleItems, store, undoSteps } from "./store.js";
import * as view from "./view.js";
import { $ } from "./view.js";

const PREFETCH_CARD_COUNT = 2; // cards after the selected one whose images are loaded in advance
const NEXT_PAGE_ROW_COUNT = 10; // the next page is fetched when a row this close to the end becomes visible
const POLL_MILLISECONDS = 1000;
const URL_DELAY_MILLISECONDS = 100; // browsers limit the rate of history updates, which a held key would exceed
const LOCKED_MESSAGE = "A run is writing to this directory. You can browse, but nothing can be saved until it ends.";

/** `item` is undefined at the end of the list. */
export const selection = { item: undefined, isGrid: false };
export const visibleItems = new Set();
export const itemsByRow = new WeakMap();

let renderedItems = [], changeToken, urlTimer;

export const showError = (error) => view.setText($("#banner"), error.message);

const rowObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    const item = itemsByRow.get(target);
    visibleItems[isIntersecting ? "add" : "delete"](item);
    view.renderThumbnail(item, isIntersecting, selection.isGrid);
  }
  loadVisibleItems().catch(showError);
});

async function loadVisibleItems() {
  const staleItems = [...new Set([...visibleItems, selection.item])].filter((item) => item?.isStale);
  const isNearEnd = store.nextStart && store.items.slice(-NEXT_PAGE_ROW_COUNT).some((item) => visibleItems.has(item));
  if (staleItems.length) await refreshStaleItems(staleItems);
  if (isNearEnd) await loadNextPage();
  if (staleItems.length || isNearEnd) renderPage();
}

function renderRows() {
  const listedItems = new Set(store.items);
  for (const item of renderedItems.filter((other) => !listedItems.has(other))) item.row.remove();
  let nextRow = $("#list").firstElementChild;
  for (const item of store.items) {
    if (!item.row) {
      itemsByRow.set((item.row = view.createRow()), item);
      rowObserver.observe(item.row);
    }
    if (item.row === nextRow) nextRow = nextRow.nextElementSibling;
    else $("#list").insertBefore(item.row, nextRow);
    view.renderRow(item);
    item.row.ariaCurrent = item === selection.item;
    if (visibleItems.has(item)) view.renderThumbnail(item, true, selection.isGrid);
  }
  renderedItems = store.items;
}

export function renderPage() {
  if (selection.item && !store.items.includes(selection.item)) selection.item = store.items[0];
  const { item, isGrid } = selection;
  const nextIndex = store.items.indexOf(item) + 1, checkedCount = store.items.filter(({ isChecked }) => isChecked).length;
  document.body.dataset.layout = isGrid && store.items.length ? "grid" : "single";
  $("#grid").ariaPressed = isGrid;
  $("#show-earlier").hidden = !store.start;
  view.setText($("#checked-count"), `${view.formatCount(checkedCount)} selected`);
  $("#accept-checked").disabled = $("#flag-checked").disabled = !checkedCount;
  $("#undo").disabled = !undoSteps.length && (isGrid || !item?.drafts.length);
  renderRows();
  view.renderCounts(store.counts);
  view.renderCard(isGrid ? undefined : item);
  view.renderEndPanel(isGrid ? !store.items.length : !item, store);
  view.prefetchImages(isGrid || orbit.isDragging ? [] : store.items.slice(nextIndex, nextIndex + PREFETCH_CARD_COUNT));
  clearTimeout(urlTimer);
  const query = api.encodeQuery({ ...store.filter, state: store.filter.state || "all", card: item?.card.id, layout: isGrid ? "grid" : "" });
  urlTimer = setTimeout(() => history.replaceState(null, "", `?${query}`), URL_DELAY_MILLISECONDS);
}

export function selectItem(item) {
  if (item !== selection.item) {
    if (selection.item) selection.item.notice = "";
    resetCamera();
  }
  selection.item = item;
  renderPage();
  item?.row.scrollIntoView({ block: "nearest" });
  if (item?.isStale) loadVisibleItems().catch(showError);
}

/** Select the item `step` rows away. Past the last row, the single layout shows the end panel. */
export async function moveSelection(step) {
  const getIndex = () => (selection.item ? store.items.indexOf(selection.item) : store.items.length) + step;
  while (getIndex() >= store.items.length && store.nextStart) await loadNextPage();
  selectItem(store.items[Math.max(getIndex(), 0)] ?? (selection.isGrid ? store.items.at(-1) : undefined));
}

export function setLayout(isGrid) {
  selection.isGrid = isGrid;
  selectItem(selection.item ?? store.items[0]);
}

/** Set the filter controls named in `values`, and return the filter of all controls. */
function updateFilter(values) {
  for (const [name, value] of Object.entries(values)) $("#filters").elements[name].value = value;
  const filter = Object.fromEntries(new FormData($("#filters")));
  filter.directory = filter.directory.replaceAll("\\", "/").replace(/^\/+|\/+$/g, "");
  if (filter.state === "all") filter.state = ""; // Chromium cannot check a radio button by an empty value
  return filter;
}

export async function applyFilters(values = {}) {
  await loadList(updateFilter(values));
  selectItem(store.items[0]);
}

async function pollStatus() {
  try {
    const status = await api.fetchStatus(selection.item?.card.id);
    const message = status.is_locked ? LOCKED_MESSAGE : (status.input_error ?? "");
    const hasRecovered = !message && $("#banner").textContent;
    view.setText($("#banner"), message);
    if (status.change_token === changeToken && !hasRecovered) return;
    const wasEmpty = !store.items.length;
    await refreshList();
    await loadVisibleItems();
    changeToken = status.change_token;
    if (wasEmpty) selection.item = store.items[0];
    if (selection.item) selection.item.imageError = "";
    renderPage();
    view.renderOverview(await api.fetchOverview());
  } catch (error) {
    showError(error);
  }
}

images.events.addEventListener("failed", async ({ detail: url }) => {
  const { item } = selection;
  if (!item || !url.includes(item.card.id)) return;
  item.imageError = await api.fetchImageError(url);
  if (item === selection.item && !item.error) view.setText($("#error"), item.imageError);
});

/** Restore the state in the URL, and poll for as long as the page is visible. */
export async function loadGallery() {
  const parameters = new URLSearchParams(location.search);
  const values = Object.fromEntries(["search", "directory", "category", "snapped"].map((name) => [name, parameters.get(name) ?? ""]));
  view.addCategoryOption(values.category);
  selection.isGrid = parameters.get("layout") === "grid";
  try {
    const state = parameters.get("state"), cardId = parameters.get("card");
    await loadList(updateFilter({ ...values, state: state ?? "review" }), cardId);
    if (!state && !store.items.length) await loadList(updateFilter({ state: "all" })); // no card needs review
    selectItem(store.items.find(({ card }) => card.id === cardId) ?? store.items[0]);
  } catch (error) {
    showError(error);
  }
  document.addEventListener("visibilitychange", () => document.hidden || pollStatus());
  for (;;) {
    if (!document.hidden) await pollStatus();
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}
