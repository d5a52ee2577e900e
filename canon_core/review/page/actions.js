// The reviewer's actions. A decision names the rotation and the version on screen, and needs its image to be there.

import { isImageLoaded, isImageSeen } from "./images.js";
import { moveSelection, renderPage, selectItem, selection, visibleItems } from "./navigation.js";
import { isSameRotation } from "./rotations.js";
import { getDisplayedRotation, saveChanges, store, undoLastStep, undoSteps } from "./store.js";
import { $, formatCount, showToast } from "./view.js";

export const isSaving = () => document.body.ariaBusy === "true";

/** Return a change for `saveChanges`. Undoing it also restores the card's flag. */
function createChange({ card }, decision, inverse) {
  return { decision: { card_id: card.id, version: card.version, ...decision }, inverse: { is_flagged: card.is_flagged, ...inverse } };
}

const createAcceptChange = (item, rotation) => createChange(item, { action: "accept", rotation: rotation.flat() }, { action: "undo" });

/** Run `save` unless another one is pending, report its outcomes, and pass them to `onFinished`. */
async function runSave(verb, save, onFinished = () => {}) {
  if (isSaving()) return showToast("Ignored: the previous change is still being saved.");
  document.body.ariaBusy = true;
  try {
    const outcomes = await save(), failures = outcomes.filter(({ error }) => error);
    const formatSubject = (list) => (list.length === 1 && list[0].item ? list[0].item.card.title : formatCount(list.length));
    showToast(failures.length ? `Not saved: ${formatSubject(failures)}. ${failures[0].error}` : `${verb}: ${formatSubject(outcomes)}`);
    renderPage();
    await onFinished(outcomes);
  } finally {
    document.body.ariaBusy = false;
  }
}

/** Save `rotation`, which `image` shows, for the selected item, and advance if that succeeds. */
export function acceptRotation(rotation, image) {
  const { item } = selection;
  if (!isImageSeen(image)) return showToast("Not saved: this pose was not on screen yet.");
  const changes = [createAcceptChange(item, rotation)];
  return runSave("Saved", () => saveChanges(changes), ([{ error }]) => error || item !== selection.item || moveSelection(1));
}

/** Remove the selected item's last saved pose, whichever tab or session saved it. */
export function revertOverride() {
  const { item } = selection, { rotation, is_flagged } = item.card;
  if (!isImageSeen($("#after"))) return showToast("Not reverted: this pose was not on screen yet.");
  return runSave("Reverted", () => saveChanges([createChange(item, { action: "undo", is_flagged }, { action: "accept", rotation: rotation.flat() })]));
}

export function undoLastAction() {
  if (!selection.isGrid && selection.item?.drafts.pop()) return renderPage();
  if (undoSteps.length) return runSave("Undone", undoLastStep, ([{ item }]) => item && selectItem(item));
}

/** Display `rotation` for the selected item without saving it. */
export function setDraft(rotation) {
  const { item } = selection;
  if (isSaving()) return;
  item.drafts = isSameRotation(rotation, item.card.rotation) ? [] : [...item.drafts, rotation];
  item.error = "";
  renderPage();
}

/** Set whether `items` are selected in the grid. Only those whose image is displayed can be selected. */
export function setChecked(items, isChecked) {
  for (const item of items) item.isChecked = isChecked && (item.isChecked || (visibleItems.has(item) && isImageLoaded($("img", item.row))));
  renderPage();
}

export function acceptCheckedItems() {
  const changes = store.items.filter(({ isChecked }) => isChecked).map((item) => createAcceptChange(item, getDisplayedRotation(item)));
  return runSave("Saved", () => saveChanges(changes));
}

/** Flag the selected items or, if all of them are flagged, clear their flags. */
export function flagCheckedItems() {
  const items = store.items.filter(({ isChecked }) => isChecked), isFlagged = items.some(({ card }) => !card.is_flagged);
  const changes = items.map((item) => createChange(item, { action: "flag", is_flagged: isFlagged }, { action: "flag" }));
  return runSave(isFlagged ? "Flagged" : "Flag cleared", () => saveChanges(changes), (outcomes) => setChecked(items.filter((_, index) => !outcomes[index].error), false));
}
