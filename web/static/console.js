// Copy buttons and keyboard shortcuts. Everything else works without this file.
"use strict";

// The clipboard exists only on https and on loopback.
for (const pre of navigator.clipboard ? document.querySelectorAll("pre[data-copy]") : []) {
  const button = Object.assign(document.createElement("button"), {type: "button", className: "copy", textContent: "Copy"});
  button.addEventListener("click", async () => {
    const outcome = await navigator.clipboard.writeText(pre.textContent).then(() => "Copied", () => "Not copied");
    button.textContent = document.getElementById("announce").textContent = outcome;
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  });
  pre.after(button);
}

// Speech input types letters too, so single-key shortcuts can be turned off.
const enabled = document.querySelector("#shortcuts input");
const reflect = () => document.body.classList.toggle("shortcuts", enabled.checked);
enabled.parentElement.hidden = false;
enabled.checked = localStorage.getItem("shortcuts") !== "off";
enabled.addEventListener("change", () => {
  localStorage.setItem("shortcuts", enabled.checked ? "on" : "off");
  reflect();
});
reflect();

function step(by) {
  const stops = [...document.querySelectorAll("[data-stop]")];
  const next = stops[Math.max(stops.indexOf(document.activeElement.closest("[data-stop]")) + by, 0)];
  next?.focus({preventScroll: true});
  next?.scrollIntoView({block: next.matches("a") ? "nearest" : "start"});
}

document.addEventListener("keydown", event => {
  if (!enabled.checked || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const target = [...document.querySelectorAll("[data-key]")].find(element => element.dataset.key === event.key);
  if (event.key === "j" || event.key === "k") {
    step(event.key === "j" ? 1 : -1);
  } else if (target?.matches("a")) {
    target.click();
  } else if (target) {
    // A key only moves the focus, so that no slip of one finger decides anything.
    target.focus();
  } else {
    return;
  }
  event.preventDefault();
});
