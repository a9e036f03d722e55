// The one script of the pages and the report. Every page must be usable without it.
document.documentElement.classList.add("scripted");

// <button data-copy="ID"> copies the text of the element with that id, which may be hidden.
async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain http from another machine has no navigator.clipboard, and Safari copies only from a selection.
    const focused = document.activeElement;
    const field = Object.assign(document.createElement("textarea"), { value: text, readOnly: true, className: "unseen" });
    focused.after(field);
    field.select();
    field.setSelectionRange(0, text.length);
    const copied = document.execCommand("copy");
    field.remove();
    focused.focus({ preventScroll: true });
    return copied;
  }
}

async function copy(button) {
  button.focus();
  const label = (button.dataset.label ??= button.textContent);
  button.ariaLive = "polite";
  const copied = await toClipboard(document.getElementById(button.dataset.copy).textContent);
  button.textContent = copied ? "Copied" : "The browser refused to copy";
  setTimeout(() => (button.textContent = label), 2000);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-copy]");
  if (button) copy(button);
});
