// The client of the gallery's HTTP API. Every request rejects with a message that can be shown to the user.

async function fetchJson(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server has stopped, so nothing can be saved. Start `canon review` again and open the URL that it prints.");
  });
  if (response.status === 404) throw new Error("The server was restarted, so this page cannot save. Open the URL that `canon review` printed.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const encodeQuery = (parameters) => new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== "" && value != null));

export const fetchOverview = () => fetchJson("api/overview");
export const fetchStatus = (cardId) => fetchJson(`api/status?${encodeQuery({ card_id: cardId })}`);
export const fetchCards = (filter) => fetchJson(`api/cards?${encodeQuery(filter)}`);
export const fetchCounts = (filter) => fetchJson(`api/counts?${encodeQuery(filter)}`);
export const fetchCardsById = async (cardIds) => (cardIds.length ? fetchJson(`api/cards/${encodeURIComponent(cardIds)}`) : []);
export const postDecisions = (decisions) => fetchJson("api/decisions", { method: "POST", body: JSON.stringify(decisions) });

export function getImageUrl(card, rotation, sizePixels, parameters = {}) {
  return `api/cards/${card.id}/image?${encodeQuery({ revision: card.revision, rotation: rotation.flat(), size_pixels: sizePixels, ...parameters })}`;
}

/** Return the server's error message for an image that failed to load, which an <img> does not expose. */
export const fetchImageError = (url) => fetch(url).then((response) => (response.ok || response.status === 404 ? "" : response.text()), () => "");
