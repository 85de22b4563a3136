// Keeps the reader's place: while a live list grows, and across Back, Forward and a reload.
const list = () => document.querySelector("#entries[data-live]");
const isPaused = () => document.getElementById("live")?.ariaPressed === "false";

// Whether new rows would push away the ones that are being read.
export function isReading() {
  if (!list()) return false;
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && list().contains(selection.anchorNode);
  return list().getBoundingClientRect().top < 0 || isSelecting || list().matches(":has(a.row:focus-visible)");
}

// `seq` is the end of the log as the page shows it.
export function rememberPlace(seq) {
  const upto = isReading() || isPaused() ? seq : null;
  const row = document.activeElement?.closest("a.row")?.id;
  history.replaceState({ scroll: scrollY, isPaused: isPaused(), upto, row }, "");
}

export function addressOf(url, place) {
  return place?.upto ? `${url}${url.includes("?") ? "&" : "?"}upto=${place.upto}` : url;
}

export function restorePlace(place) {
  document.getElementById("live")?.setAttribute("aria-pressed", !place.isPaused);
  const row = document.getElementById(place.row) ?? document.querySelector("main");
  row?.focus({ preventScroll: true, focusVisible: false });
  scrollTo(0, place.scroll);
}
