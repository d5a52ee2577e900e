// The loaded cards, and their synchronization with the server. Nothing here touches the DOM.

import * as api from "./api.js";

const MAX_REQUEST_CARD_COUNT = 40; // limits the length of a URL, and the time for which a save locks the output directory
const MAX_UNDO_COUNT = 200;
const UNDO_STORAGE_KEY = `undo ${location.pathname}`;

/** An item is { card, drafts, error, notice, isChecked, isStale }. `drafts` are unsaved rotations, oldest first. */
export const store = { filter: {}, items: [], counts: {}, start: undefined, nextStart: undefined };

// Each step lists the decisions that reverse one of this tab's saves. It outlives filter changes and reloads.
export const undoSteps = JSON.parse(sessionStorage.getItem(UNDO_STORAGE_KEY) ?? "[]");

const itemsById = new Map(); // includes those that the filter hides, so that their drafts and errors persist
let requestQueue = Promise.resolve();

export const getDisplayedRotation = ({ card, drafts }) => drafts.at(-1) ?? card.rotation;

/** Run requests one at a time, so that an older response never replaces a newer card. */
function enqueueRequest(run) {
  const result = requestQueue.then(run);
  requestQueue = result.catch(() => {});
  return result;
}

function updateItem(card, isOwnChange = false) {
  const item = itemsById.get(card.id) ?? { card, drafts: [] };
  if (item.card.version !== card.version) {
    const notice = `Changed in another tab or by a run${item.drafts.length ? ", which discarded your unsaved rotation" : ""}.`;
    Object.assign(item, { drafts: [], isChecked: false, notice: isOwnChange ? "" : notice });
  }
  itemsById.set(card.id, Object.assign(item, { card, isStale: false }));
  return item;
}

/** Add `cards` to the list. Listed items stay when their state changes, so that rows do not move during a review. */
function mergeCards(cards) {
  const compareText = (a, b) => (a > b) - (a < b);
  store.items = [...new Set([...store.items, ...cards.map((card) => updateItem(card))])].sort(
    ({ card: a }, { card: b }) => a.rank - b.rank || compareText(a.title, b.title) || compareText(a.id, b.id),
  );
}

async function reloadItems(items) {
  for (let index = 0; index < items.length; index += MAX_REQUEST_CARD_COUNT) {
    const cardIds = items.slice(index, index + MAX_REQUEST_CARD_COUNT).map(({ card }) => card.id);
    for (const [offset, card] of (await api.fetchCardsById(cardIds)).entries()) {
      if (card) updateItem(card);
      else store.items = store.items.filter((item) => item.card.id !== cardIds[offset]);
    }
  }
}

/** Replace the list. It includes the card `cardId`, and starts there if that card is beyond the first page. */
export const loadList = (filter, cardId) => enqueueRequest(async () => {
  let [page, counts, [card]] = await Promise.all([api.fetchCards(filter), api.fetchCounts(filter), api.fetchCardsById(cardId ? [cardId] : [])]);
  let start;
  if (card && page.next_start && card.rank >= page.next_start.start_rank && !page.cards.some(({ id }) => id === cardId)) {
    start = { start_rank: card.rank, start_title: card.title, start_id: card.id };
    page = await api.fetchCards({ ...filter, ...start });
  }
  for (const item of store.items) item.isChecked = false;
  Object.assign(store, { filter, counts, start, items: [], nextStart: page.next_start });
  mergeCards(card ? [card, ...page.cards] : page.cards);
});

export const loadNextPage = () => enqueueRequest(async () => {
  if (!store.nextStart) return;
  const page = await api.fetchCards({ ...store.filter, ...store.nextStart });
  store.nextStart = page.next_start;
  mergeCards(page.cards);
});

/** Reload the counts and the first page, and mark all other items as stale. */
export const refreshList = () => enqueueRequest(async () => {
  const [page, counts] = await Promise.all([api.fetchCards({ ...store.filter, ...store.start }), api.fetchCounts(store.filter)]);
  for (const item of store.items) item.isStale = true;
  store.counts = counts;
  store.nextStart ??= page.next_start;
  mergeCards(page.cards);
});

export const refreshStaleItems = (items) => enqueueRequest(() => reloadItems(items.filter(({ isStale }) => isStale)));

/**
 * Post `changes`, each { decision, inverse }, and return { item, error } for each.
 * The `inverse` decisions of the saved ones become one undo step.
 */
export const saveChanges = (changes) => enqueueRequest(async () => {
  const outcomes = [], undoStep = [];
  for (let index = 0; index < changes.length; index += MAX_REQUEST_CARD_COUNT) {
    const batch = changes.slice(index, index + MAX_REQUEST_CARD_COUNT);
    const results = await api.postDecisions(batch.map(({ decision }) => decision)).catch((error) => batch.map(() => ({ error: error.message })));
    for (const [offset, { card, error }] of results.entries()) {
      const { decision, inverse } = batch[offset];
      const item = card ? updateItem(card, true) : itemsById.get(decision.card_id);
      if (item) item.error = error;
      if (inverse && !error) undoStep.push({ ...inverse, card_id: card.id, version: card.version });
      // A decision for a removed or changed card can never succeed. Any other failure can be retried.
      outcomes.push({ item, error, isRetryable: Boolean(error) && card !== null && (!card || card.version === decision.version) });
    }
  }
  if (undoStep.length) undoSteps.push(undoStep);
  storeUndoSteps();
  store.counts = await api.fetchCounts(store.filter).catch(() => store.counts); // the status poll reports a failure
  return outcomes;
});

/** Reverse this tab's last save, except on cards that have changed since, and list the affected cards. */
export async function undoLastStep() {
  const step = undoSteps.pop();
  const outcomes = await saveChanges(step.map((decision) => ({ decision })));
  const remaining = step.filter((_, index) => outcomes[index].isRetryable);
  if (remaining.length) undoSteps.push(remaining);
  storeUndoSteps();
  mergeCards(outcomes.flatMap(({ item }) => item?.card ?? []));
  return outcomes;
}

function storeUndoSteps() {
  sessionStorage.setItem(UNDO_STORAGE_KEY, JSON.stringify(undoSteps.slice(-MAX_UNDO_COUNT)));
}
