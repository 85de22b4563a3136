// The policy's text area: line numbers, indentation, and a check whenever typing pauses.
const CHECK_AFTER_MS = 400;

export function setUpEditor(submit) {
  const text = document.getElementById("policy-text");
  if (!text) return null;
  const frame = text.closest(".editor");
  const save = document.getElementById("save");
  const isChanged = () => text.value !== text.defaultValue;
  let timer;

  function fit() {
    const count = text.value.split("\n").length;
    if (text.rows === count && frame.firstElementChild.textContent) return;
    text.rows = count;
    frame.firstElementChild.textContent = Array.from({ length: count }, (_, at) => at + 1).join("\n");
  }

  function faultyLine() {
    return Number(document.querySelector("#status [data-line]")?.dataset.line ?? 0);
  }

  function markFault() {
    frame.classList.toggle("faulty", faultyLine() > 0);
    frame.style.setProperty("--line", faultyLine());
    text.ariaInvalid = String(faultyLine() > 0);
  }

  function goToFault() {
    const start = text.value.split("\n", faultyLine() - 1).reduce((sum, line) => sum + line.length + 1, 0);
    text.setSelectionRange(start, start);
    text.focus({ preventScroll: true });
    frame.scrollTop = (faultyLine() - 5) * parseFloat(getComputedStyle(text).lineHeight);
  }

  const check = () => text.isConnected && submit(text.form, document.getElementById("check"));

  text.addEventListener("input", () => {
    fit();
    document.getElementById("unsaved").hidden = !isChanged();
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_AFTER_MS);
  });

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

  save?.addEventListener("click", () => clearTimeout(timer));
  document.getElementById("status").addEventListener("click", (event) => {
    if (event.target.closest("[data-line]")) goToFault();
  });
  fit();
  check();
  return { isChanged, markFault };
}
