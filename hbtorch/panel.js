// The browser side of DuelPanel. A key clicks its button, so both take one path to the kernel.
const REPLY_BY_KEY = {
  arrowleft: "1", arrowright: "2", 1: "1", 2: "2", t: "tie", s: "skip", u: "undo",
};
const CONTROLS = "input, textarea, select, audio, video, [role=slider], [contenteditable=true]";

function attachPanel(panel, signal) {
  panel.tabIndex = 0;
  panel.dataset.lmSuppressShortcuts = "true"; // In JupyterLab, 1 would turn the cell into a heading.
  panel.addEventListener("keydown", (event) => {
    const reply = REPLY_BY_KEY[event.key.toLowerCase()];
    const hasModifier = event.ctrlKey || event.altKey || event.metaKey;
    if (!reply || hasModifier || event.target.closest(CONTROLS)) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) panel.querySelector(`.hbtorch-reply-${reply}`).click();
  }, { signal });

  // A clicked button is disabled for a moment, which would drop the keyboard focus.
  panel.addEventListener("click", (event) => {
    if (event.target.closest("[class*=hbtorch-reply]")) panel.focus({ preventScroll: true });
  }, { signal });

  // A page that shrinks between two pairs would scroll, and move the buttons.
  const observer = new ResizeObserver(() => { panel.style.minHeight = `${panel.offsetHeight}px`; });
  observer.observe(panel);
  signal.addEventListener("abort", () => observer.disconnect());
}

export default {
  render({ el }) {
    const controller = new AbortController();
    // The element joins its panel only after this function returns.
    const timer = setInterval(() => {
      const panel = el.closest(".hbtorch-panel");
      if (!panel) return;
      clearInterval(timer);
      attachPanel(panel, controller.signal);
    }, 50);
    return () => { clearInterval(timer); controller.abort(); };
  },
};
