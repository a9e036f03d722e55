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

// In the report, a sort button lists the places of the table's cases for both of its orders.
let cases;
function sort(button) {
  const table = document.querySelector(".matrix");
  cases ??= [...table.tBodies];
  const { first, second, order } = button.dataset;
  const again = button.parentElement.dataset.sorted === order;
  table.append(...(again ? second : first).split(" ").map((place) => cases[place]));
  for (const sorted of document.querySelectorAll("[data-sorted]")) {
    delete sorted.dataset.sorted;
    sorted.ariaSort = null;
  }
  const holder = button.parentElement;
  holder.dataset.sorted = again ? { ascending: "descending", descending: "ascending" }[order] : order;
  if (holder.tagName === "TH") holder.ariaSort = holder.dataset.sorted;
  table.parentElement.scrollTop = 0;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.copy) copy(button);
  if (button?.dataset.order) sort(button);
});

// Nothing may hide the focus. Chromium leaves it where it is while a part of it is clear of the sticky column.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".matrix :is(td, thead th:not(.case)) :focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  const open = document.querySelector(":popover-open");
  if (open && !open.contains(target) && target.popoverTargetElement !== open) open.hidePopover();
});

// The style sheet can only guess how high long names make the sticky header.
document.addEventListener("DOMContentLoaded", () => {
  const head = document.querySelector(".matrix thead");
  if (head) new ResizeObserver(() => head.closest(".scroll").style.setProperty("--head", `${head.offsetHeight}px`)).observe(head);
});
