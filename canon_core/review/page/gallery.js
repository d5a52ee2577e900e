// The entry point: maps keys, clicks and the filter controls to actions.

import * as actions from "./actions.js";
import { applyFilters, itemsByRow, loadGallery, moveSelection, renderPage, selectItem, selection, setLayout, showError, visibleItems } from "./navigation.js";
import { enableOrbitDrag, handleOrbitKey } from "./orbit.js";
import { IDENTITY, rotateAboutAxis } from "./rotations.js";
import { getDisplayedRotation, store } from "./store.js";
import { $, showToast } from "./view.js";

const SEARCH_DELAY_MILLISECONDS = 150;
const TYPING_MILLISECONDS = 1000; // after a character that is no shortcut, keys are taken for typed text and save nothing

const BUTTON_ACTIONS = {
  accept: () => actions.acceptRotation(getDisplayedRotation(selection.item), $("#after")),
  original: () => actions.setDraft(IDENTITY),
  revert: actions.revertOverride,
  undo: actions.undoLastAction,
  grid: () => setLayout(!selection.isGrid),
  "check-visible": () => actions.setChecked([...visibleItems], true),
  "accept-checked": actions.acceptCheckedItems,
  "flag-checked": actions.flagCheckedItems,
  "show-earlier": () => applyFilters(),
  "show-skipped": () => applyFilters({ state: "review" }),
  "show-ok": () => applyFilters({ state: "ok" }).then(() => setLayout(true)),
};

let lastTypingTime = -Infinity, searchTimer;

async function activateButton(button, isKey = false) {
  const { candidate, axis, degrees } = button.dataset, { item } = selection;
  if (axis) return actions.setDraft(rotateAboutAxis(getDisplayedRotation(item), axis, Number(degrees)));
  if (!candidate) return BUTTON_ACTIONS[button.id]();
  const { rotation } = item.card.candidates[candidate];
  // A digit after rotation keys can be part of a typed name, so it only changes the draft.
  return isKey && item.drafts.length ? actions.setDraft(rotation) : actions.acceptRotation(rotation, $("img", button));
}

/** Return the key's name in `data-key`. Its case follows Shift only, so that Caps Lock does not reverse a rotation. */
function getKeyName({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  if (ctrlKey || metaKey || altKey) return altKey || shiftKey ? "" : ({ z: "u", a: "Control+a" }[key.toLowerCase()] ?? "");
  return key.length > 1 ? key : shiftKey ? key.toUpperCase() : key.toLowerCase();
}

function getNavigationStep(key) {
  const columnCount = selection.isGrid ? getComputedStyle($("#list")).gridTemplateColumns.split(" ").length : 1;
  return { ArrowDown: columnCount, ArrowUp: -columnCount, ArrowRight: 1, ArrowLeft: -1, j: 1, k: -1 }[key];
}

/** Handle a key that has no button, and return whether it was used. */
function handleNavigationKey(key, { target, shiftKey }) {
  const { item, isGrid } = selection, step = getNavigationStep(key);
  if (!isGrid && (shiftKey || key === "Home" || target.matches("#orbit:focus-visible")) && handleOrbitKey(key)) renderPage();
  else if (step) moveSelection(step).catch(showError);
  else if (key === "/") $("[name=search]").select();
  else if (key === " " && isGrid && item) actions.setChecked([item], !item.isChecked);
  else if (key === "Escape" && isGrid) actions.setChecked(store.items, false);
  else if (key === "Escape" && item?.card.rotation) actions.setDraft(item.card.rotation);
  else return false;
  return true;
}

function handleKey(event) {
  const { target, repeat, timeStamp } = event, key = getKeyName(event);
  if (target.closest("#filters")) {
    if (key === "Enter" || key === "Escape") {
      event.preventDefault();
      return target.blur();
    }
    if (target.type !== "radio" || key.startsWith("Arrow") || key === " ") return;
  }
  // Enter on a rotation button accepts the pose. Space activates every button.
  if (target.matches("button") && (key === " " || (key === "Enter" && !target.matches("[data-axis], #original")))) {
    if (repeat) event.preventDefault();
    return;
  }
  if (handleNavigationKey(key, event)) return event.preventDefault();
  const button = [...document.querySelectorAll("[data-key]")].find((other) => other.dataset.key === key && other.checkVisibility());
  const isTyping = timeStamp - lastTypingTime < TYPING_MILLISECONDS;
  if (key.length === 1 && (!button || isTyping)) lastTypingTime = timeStamp;
  if (!button) return;
  event.preventDefault();
  if (isTyping) showToast("Keys ignored. Press / to search.");
  else if (!button.disabled && (!repeat || Math.abs(button.dataset.degrees) === 1)) activateButton(button, true).catch(showError);
}

function handleRowClick(item, { shiftKey, detail }) {
  if (selection.isGrid) {
    const [first, last] = [shiftKey ? (selection.item ?? item) : item, item].map((other) => store.items.indexOf(other)).sort((a, b) => a - b);
    actions.setChecked(store.items.slice(first, last + 1), shiftKey || !item.isChecked);
    selection.isGrid = detail < 2;
  }
  selectItem(item);
}

document.addEventListener("keydown", handleKey);
document.addEventListener("click", (event) => {
  const button = event.target.closest("button"), item = itemsByRow.get(event.target.closest("li"));
  if (item) return handleRowClick(item, event);
  // After a click, the keys must act on the asset and not on the focused control.
  if (event.detail && event.target.closest("button, .tabs")) setTimeout(() => document.activeElement.matches("button, [type=radio]") && document.activeElement.blur());
  // The second click of a double click would decide the next asset.
  if (button && (event.detail < 2 || button.dataset.axis)) activateButton(button).catch(showError);
});
$("#filters").addEventListener("submit", (event) => event.preventDefault());
$("#filters").addEventListener("input", ({ target }) => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => applyFilters().catch(showError), target.type === "search" ? SEARCH_DELAY_MILLISECONDS : 0);
});
window.addEventListener("beforeunload", (event) => actions.isSaving() && event.preventDefault());
enableOrbitDrag($("#orbit"), renderPage);

loadGallery();
