// The policy's text area: line numbers, indentation, and a check whenever typing pauses.
// Saving leaves the page as it is, so that nothing typed meanwhile is lost.
const CHECK_AFTER_MS = 400;

export function setUpEditor(submit) {
  const text = document.getElementById("policy-text");
  if (!text) return null;
  const frame = text.closest(".editor");
  const save = document.getElementById("save");
  const { base, note } = text.form.elements;
  const result = document.getElementById("saved");
  const draftKey = `draft of ${text.dataset.login}`;
  let stored = text.value; // The policy's own text, as far as this page knows.
  let sent; // The text of the last save.
  let timer;
  const isChanged = () => text.value !== stored;

  function fit() {
    const count = text.value.split("\n").length;
    if (text.rows === count && frame.firstElementChild.textContent) return;
    text.rows = count;
    frame.firstElementChild.textContent = Array.from({ length: count }, (_, at) => at + 1).join("\n");
  }

  function faultyLine() {
    return Number(document.querySelector("#status [data-line]")?.dataset.line ?? 0);
  }

  // Takes up the answer to a save: the new state to save against and, after a conflict, the merged text.
  function adoptAnswer() {
    const answer = result.querySelector("[data-base]");
    if (!answer || sent === undefined) return;
    const merged = document.getElementById("merged-text")?.textContent;
    if (merged === undefined) {
      [base.value, stored, note.value] = [answer.dataset.base, sent, ""];
      result.replaceChildren();
    } else if (text.value === sent) {
      [base.value, stored, text.value] = [answer.dataset.base, null, merged];
    } else {
      document.getElementById("merge-advice").textContent = "Save again to merge that change with what you have typed.";
    }
    sent = undefined;
    edited();
  }

  function update() {
    adoptAnswer();
    frame.classList.toggle("faulty", faultyLine() > 0);
    frame.style.setProperty("--line", faultyLine());
    text.ariaInvalid = String(faultyLine() > 0);
  }

  function goToLine(number) {
    const start = text.value.split("\n", number - 1).reduce((sum, line) => sum + line.length + 1, 0);
    text.setSelectionRange(start, start);
    text.focus({ preventScroll: true });
    frame.scrollTop = (number - 5) * parseFloat(getComputedStyle(text).lineHeight);
  }

  const check = () => text.isConnected && submit(text.form, document.getElementById("check"));

  function edited() {
    fit();
    document.getElementById("unsaved").hidden = !isChanged();
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_AFTER_MS);
  }

  text.addEventListener("input", edited);

  text.addEventListener("keydown", (event) => {
    if (event.key === "s" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      save?.click();
    } else if (event.key === "Enter" && !event.isComposing && !text.readOnly) {
      const line = text.value.slice(0, text.selectionStart).split("\n").pop();
      const indent = " ".repeat(line.match(/^ *(- )?/)[0].length);
      // The only way to insert text that Undo knows of.
      if (document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
    }
  });

  text.form.addEventListener("submit", ({ submitter }) => {
    if (submitter?.dataset.target !== "saved" || submitter.ariaBusy) return;
    sent = text.value;
    // The last answer must not be taken for this save's.
    result.querySelector("[data-base]")?.removeAttribute("data-base");
  });
  text.form.addEventListener("click", (event) => {
    const line = event.target.closest("[data-line]")?.dataset.line;
    if (line) goToLine(Number(line));
  });
  document.querySelector("form[action='/logout']").addEventListener("submit", () => {
    if (isChanged()) sessionStorage.setItem(draftKey, JSON.stringify([text.value, base.value]));
  });

  const draft = JSON.parse(sessionStorage.getItem(draftKey));
  if (draft) {
    sessionStorage.removeItem(draftKey);
    [text.value, base.value] = draft;
    const textContent = "These are the edits that you had not saved when you signed out. Reload the page to drop them.";
    result.append(Object.assign(document.createElement("p"), { className: "note info", textContent }));
    document.getElementById("unsaved").hidden = !isChanged();
  }
  fit();
  check();
  return { isChanged, update };
}
