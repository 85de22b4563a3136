// The approvals page. A click must never land on another call's Approve, so cards keep their places.
const GUARD_MS = 1200;
const deadlines = new WeakMap();

export function extend(queue, fresh) {
  const open = new Map([...fresh.children].map((card) => [card.id, card]));
  const tops = [...queue.children].map((card) => [card, card.offsetTop]);
  for (const card of queue.children) {
    const twin = open.get(card.id);
    const answered = fresh.ownerDocument.getElementById(card.id.replace("request", "answered"));
    open.delete(card.id);
    const status = (twin ?? answered)?.querySelector(".status");
    if (status) card.querySelector(".status").replaceWith(status.cloneNode(true));
    if (twin) card.classList.toggle("held", twin.classList.contains("held"));
    else if (answered || fresh.dataset.queue === "whole") settle(card);
  }
  // Only a call that an agent is waiting on jumps the queue.
  const arrivals = [...open.values()];
  queue.prepend(...arrivals.filter((card) => card.classList.contains("held")));
  queue.append(...arrivals.filter((card) => !card.classList.contains("held")));
  for (const [card, top] of tops) if (card.offsetTop !== top) guard(card);
  if (tops.length) for (const card of arrivals) if (card.classList.contains("held")) guard(card);
}

// A card that has just moved under the pointer takes no click.
function guard(card) {
  const until = (card.dataset.guard = String(Date.now() + GUARD_MS));
  setTimeout(() => card.dataset.guard === until && delete card.dataset.guard, GUARD_MS);
}

export function settle(card) {
  card.classList.replace("held", "settled") || card.classList.add("settled");
  for (const control of card.querySelectorAll("button, input")) control.disabled = true;
}

// Counted from when the page came, since the reader's clock may differ from the server's.
setInterval(() => {
  for (const left of document.querySelectorAll("[data-seconds-left]")) {
    if (!deadlines.has(left)) deadlines.set(left, performance.now() + 1000 * left.dataset.secondsLeft);
    left.textContent = Math.max(0, Math.ceil((deadlines.get(left) - performance.now()) / 1000));
  }
}, 250);
