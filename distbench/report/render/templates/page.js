// All panes are visible without JavaScript, and in print.
document.body.classList.add("scripted");

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".switch button")) return;
  const { label } = target.closest(".tabs").dataset;
  const previousTop = target.getBoundingClientRect().top;
  for (const tabs of document.querySelectorAll(".tabs")) {
    const buttons = [...tabs.querySelectorAll(":scope > .switch button")];
    const selectedIndex = buttons.findIndex((button) => button.textContent === target.textContent);
    if (tabs.dataset.label !== label || selectedIndex < 0) continue;
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === selectedIndex));
    tabs.querySelectorAll(":scope > .pane").forEach((pane, i) => pane.classList.toggle("away", i !== selectedIndex));
  }
  // Panes above the button may have changed height: keep the button under the pointer.
  scrollBy(0, target.getBoundingClientRect().top - previousTop);
});
