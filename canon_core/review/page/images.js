// A priority queue of image requests. The server renders one image at a time, so the order determines the latency.

export const PRIORITY = { selected: 0, prefetch: 1, thumbnail: 2 }; // the lowest value loads first
const MIN_DISPLAY_MILLISECONDS = 300; // about a reaction time: an earlier key press was meant for the previous image

const pending = new Map(); // image element -> { url, priority }
const displayTimes = new WeakMap(); // image element -> when its current image appeared
const cachedUrls = new Set();
let isLoading = false;

export const events = new EventTarget();

/** Load `url` into `image`. With `keepPrevious`, the current image stays, dimmed, until the new one has loaded. */
export function requestImage(image, url, priority, keepPrevious = false) {
  pending.delete(image);
  if (cachedUrls.has(url)) return showImage(image, url);
  if (!keepPrevious) image.removeAttribute("src");
  image.classList.add("loading");
  pending.set(image, { url, priority, keepPrevious });
  queueMicrotask(loadNextImage);
}

export const isImageLoaded = (image) => image.hasAttribute("src") && image.naturalWidth > 0 && !image.classList.contains("loading");

/** Return whether the last requested image has been on screen long enough to be judged. */
export const isImageSeen = (image) => isImageLoaded(image) && performance.now() - displayTimes.get(image) >= MIN_DISPLAY_MILLISECONDS;

export function cancelRequest(image) {
  pending.delete(image);
}

export function cancelRequests(priority) {
  for (const [image, request] of pending) if (request.priority === priority) pending.delete(image);
}

function showImage(image, url) {
  const finishLoading = () => {
    if (!displayTimes.has(image)) displayTimes.set(image, performance.now());
    if (!pending.has(image)) image.classList.remove("loading");
  };
  if (image.getAttribute("src") !== url) {
    displayTimes.delete(image);
    image.src = url;
  }
  image.classList.add("loading"); // even from the cache, the previous image can stay on screen for a while
  image.onload = finishLoading;
  if (image.complete) finishLoading();
}

async function loadNextImage() {
  if (isLoading || !pending.size) return;
  const [target, { url, priority }] = [...pending].reduce((a, b) => (b[1].priority < a[1].priority ? b : a));
  isLoading = true;
  const preloader = Object.assign(new Image(), { src: url });
  const isLoaded = await preloader.decode().then(() => true, () => false);
  if (isLoaded) cachedUrls.add(url);
  else if (priority === PRIORITY.selected && target.id === "after") events.dispatchEvent(new CustomEvent("failed", { detail: url }));
  // While a key is held or the view is dragged, every image is superseded before it arrives. Show it as an intermediate frame.
  if (isLoaded && pending.get(target)?.keepPrevious && pending.get(target).url.split("?")[0] === url.split("?")[0]) showImage(target, url);
  for (const [image, request] of pending) {
    if (request.url !== url) continue;
    pending.delete(image);
    image.classList.remove("loading");
    if (isLoaded) showImage(image, url);
    else image.removeAttribute("src");
  }
  isLoading = false;
  loadNextImage();
}
