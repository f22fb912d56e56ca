// Shows examples that come in Python and R as tabs. Choosing a language chooses it on every page.
document.addEventListener("DOMContentLoaded", () => {
  function show(language) {
    for (const panel of document.querySelectorAll(".languages > [data-language]")) {
      panel.hidden = panel.dataset.language !== language;
    }
    for (const tab of document.querySelectorAll(".languages > button")) {
      tab.setAttribute("aria-pressed", tab.textContent === language);
    }
  }

  for (const group of document.querySelectorAll(".languages")) {
    const panels = [...group.children];
    for (const panel of panels) {
      const tab = document.createElement("button");
      tab.textContent = panel.dataset.language;
      tab.addEventListener("click", () => {
        show(tab.textContent);
        localStorage.setItem("pkpred-language", tab.textContent);
      });
      panels[0].before(tab);
    }
  }
  show(localStorage.getItem("pkpred-language") ?? "Python");
});
