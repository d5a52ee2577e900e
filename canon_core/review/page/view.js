// Renders the list and the selected card. File names and messages enter the DOM only as textContent.

import { getImageUrl } from "./api.js";
import { PRIORITY, cancelRequest, cancelRequests, requestImage } from "./images.js";
import { orbit } from "./orbit.js";
import { IDENTITY, isSameRotation } from "./rotations.js";
import { getDisplayedRotation } from "./store.js";

const LARGE_PIXELS = 448, DRAG_PIXELS = 256, SMALL_PIXELS = 176, THUMBNAIL_PIXELS = 96;
const MAX_CANDIDATE_COUNT = 7; // as many as fit in a row
const SUFFIX_LENGTH = 14; // characters at the end of a name that are never truncated
const AXIS_CAMERAS = { front: { azimuth: 0, elevation: 0 }, side: { azimuth: 90, elevation: 0 }, top: { azimuth: 0, elevation: 90 } };
const STATE_LABELS = { review: "To review", ok: "OK", reviewed: "Reviewed", failed: "Failed" };
const SYMMETRY_LABELS = { c2: "2-fold symmetry", c4: "4-fold symmetry", cinf: "Round" };
const TOAST_MILLISECONDS = 2500;

export const $ = (selector, root = document) => root.querySelector(selector);
export const formatCount = (count) => `${count.toLocaleString()} ${count === 1 ? "asset" : "assets"}`;

const createElement = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });
const cloneTemplate = (selector) => $(selector).content.firstElementChild.cloneNode(true);
const formatPercent = (probability) => `${Math.floor(100 * probability)}%`;

const referenceUrls = new Map(); // all cards with the same reference share one image
let toastTimer;

export const createRow = () => cloneTemplate("#row");

/** Set the text only if it differs, so that screen readers do not repeat it and a click on it is not interrupted. */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text;
}

/** Set a text that overflows in its middle, because similar names differ at the end. */
function setTruncatedText(element, text) {
  if (element.textContent === text) return;
  const characters = [...text];
  element.replaceChildren(...[characters.slice(0, -SUFFIX_LENGTH), characters.slice(-SUFFIX_LENGTH)].map((part) => createElement("span", part.join(""))));
}

export function renderRow({ row, card, drafts, error, isChecked }) {
  const slashIndex = card.title.lastIndexOf("/");
  const mark = (error && "not saved") || (drafts.length && "draft") || (card.is_flagged && "flagged");
  row.title = card.title;
  row.dataset.state = error ? "failed" : mark ? "review" : card.state;
  row.ariaSelected = Boolean(isChecked);
  setTruncatedText($(".name", row), card.title.slice(slashIndex + 1));
  setTruncatedText($(".directory", row), card.title.slice(0, Math.max(slashIndex, 0)));
  setText($(".badge", row), mark || ({ failed: "failed", reviewed: "✓" }[card.state] ?? formatPercent(card.candidates[0].confidence)));
}

export function renderThumbnail(item, isVisible, isGrid) {
  const image = $("img", item.row);
  if (!isVisible || !item.card.rotation) {
    cancelRequest(image);
    image.removeAttribute("src");
    image.classList.remove("loading");
  } else requestImage(image, getImageUrl(item.card, getDisplayedRotation(item), isGrid ? SMALL_PIXELS : THUMBNAIL_PIXELS), PRIORITY.thumbnail, true);
}

export function renderCard(item) {
  const isSameCard = $("#card").dataset.id === item?.card.id;
  cancelRequests(PRIORITY.selected);
  $("#card").hidden = !item;
  if (!item) return;
  const { card } = item;
  $("#card").dataset.id = card.id;
  $("#title").title = card.title;
  setTruncatedText($("#title"), card.title);
  setText($("#error"), item.error ? `Not saved. ${item.error}` : card.error || item.imageError);
  setText($("#notice"), item.notice);
  $("#tags").replaceChildren(
    item.drafts.length ? createElement("li", "Draft: Enter saves, Esc discards", "review") : createElement("li", STATE_LABELS[card.state], card.state),
    ...listTags(item).map((tag) => createElement("li", tag)),
  );
  $("#notes").replaceChildren(...card.notes.map((note) => createElement("li", note)));
  $("#pose").hidden = !card.rotation;
  if (!card.rotation) return;
  renderCandidates(item);
  $("#revert").disabled = !card.override_count;
  $("#reference-box").hidden = !card.reference;
  for (const [selector, url] of listImages(item)) requestImage($(selector), url, PRIORITY.selected, isSameCard);
}

/** Load the images of `items` into the browser's cache. */
export function prefetchImages(items) {
  cancelRequests(PRIORITY.prefetch);
  for (const item of items.filter(({ card }) => card.rotation)) {
    for (const [, url] of listImages(item)) requestImage(new Image(), url, PRIORITY.prefetch);
  }
}

export function renderCounts(counts) {
  const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
  for (const element of document.querySelectorAll("[data-count]")) setText(element, ({ ...counts, all }[element.dataset.count] ?? 0).toLocaleString());
}

/** Render the panel that replaces the card at the end of the list, or when the list is empty. */
export function renderEndPanel(isShown, { items, counts, filter }) {
  const isFinished = items.length > 0 || (filter.state === "review" && Object.keys(counts).length > 0);
  $("#end").hidden = !isShown;
  setText($("#end h2"), !isFinished ? "No asset matches these filters" : counts.review ? "End of the list" : "Nothing is left to review");
  setText($("#show-skipped"), `Go back to ${formatCount(counts.review ?? 0)} still to review`);
  $("#show-skipped").hidden = !counts.review;
  $("#show-ok").hidden = !counts.ok || filter.state === "ok";
}

export function renderOverview({ name, directories, categories }) {
  document.title = `${name} · Canon review`;
  setText($("#run-name"), name);
  $("#directories").replaceChildren(...directories.map((directory) => new Option(directory, directory)));
  categories.forEach(addCategoryOption);
}

export function addCategoryOption(category) {
  const select = $("[name=category]");
  if (![...select.options].some(({ value }) => value === category)) select.add(new Option(category, category));
}

export function showToast(text) {
  Object.assign($("#toast"), { textContent: text, className: "visible" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").className = ""), TOAST_MILLISECONDS);
}

function listTags({ card, drafts }) {
  if (!card.rotation || drafts.length) return [];
  return [
    card.is_flagged && "Flagged",
    card.category,
    !card.override_count && `${formatPercent(card.candidates[0].confidence)} confidence`,
    card.snapped ? "Snapped" : "Not snapped",
    SYMMETRY_LABELS[card.symmetry],
    isSameRotation(card.rotation, IDENTITY) && "Not rotated",
    !card.is_written && "Dry run: the next run writes it",
  ].filter(Boolean);
}

/** Update the buttons in place, so that they keep the keyboard focus. */
function renderCandidates(item) {
  for (let index = 0; index < MAX_CANDIDATE_COUNT; index++) {
    const button = $("#candidates").children[index] ?? $("#candidates").appendChild(cloneTemplate("#candidate"));
    const candidate = item.card.candidates[index];
    button.hidden = !candidate;
    if (!candidate) continue;
    Object.assign(button.dataset, { key: index, candidate: index });
    button.ariaPressed = isSameRotation(candidate.rotation, getDisplayedRotation(item));
    setText($("kbd", button), String(index));
    setText($(".label", button), index ? "Other" : "Proposed");
    setText($(".confidence", button), formatPercent(candidate.confidence));
  }
}

/** Return [selector, URL] for each image of `item`, in loading order. */
function listImages(item) {
  const { card } = item, rotation = getDisplayedRotation(item);
  const images = [
    ["#after", getImageUrl(card, rotation, orbit.isDragging ? DRAG_PIXELS : LARGE_PIXELS, orbit.camera)],
    ...card.candidates.slice(0, MAX_CANDIDATE_COUNT).map((other, index) => [`[data-candidate="${index}"] img`, getImageUrl(card, other.rotation, SMALL_PIXELS)]),
    ["#before", getImageUrl(card, IDENTITY, LARGE_PIXELS)],
    ...Object.entries(AXIS_CAMERAS).map(([name, camera]) => [`#${name}`, getImageUrl(card, rotation, SMALL_PIXELS, camera)]),
  ];
  if (!card.reference) return images;
  if (!referenceUrls.has(card.reference_digest)) {
    referenceUrls.set(card.reference_digest, getImageUrl(card, IDENTITY, SMALL_PIXELS, { source: "reference" }));
  }
  return [...images, ["#reference", referenceUrls.get(card.reference_digest)]];
}
