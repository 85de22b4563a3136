// Guards against sending a form twice, and remembers where a person was going when they had to sign in.
const DESTINATION_MS = 15 * 60 * 1000; // As long as a sign-in link lasts.

document.addEventListener(
  "click",
  (event) => {
    // The first click may be answered before the second comes, so a busy button is no guard.
    if (event.detail > 1 && event.target.closest("form[method=post] button:not([name=calls])")) event.preventDefault();
  },
  true,
);

document.addEventListener(
  "submit",
  (event) => {
    const shown = event.target.querySelector("[data-minted]")?.dataset.minted;
    if (shown === undefined || shown !== event.target.elements.agent.value.trim()) return;
    if (confirm(`Mint a second key for ${shown}? The first will not be shown again.`)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);

// A sign-in link is opened from a terminal, in a new tab, which knows nothing of the page that asked for it.
export function rememberDestination(url) {
  if (url !== "/" && !url.startsWith("/login")) localStorage.setItem("destination", JSON.stringify([url, Date.now()]));
}

export function takeDestination() {
  const [url, at] = JSON.parse(localStorage.getItem("destination")) ?? [];
  localStorage.removeItem("destination");
  return Date.now() - at < DESTINATION_MS && /^\/[a-z]/.test(url) ? url : "/";
}
