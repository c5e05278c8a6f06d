// Keeps #live up to date by fetching the page again. The master does all the rendering.
import { loadPage } from "./loader.js";
import { fetchWithSession, manageSession } from "./session.js";

manageSession();
if (document.getElementById("loader")) await loadPage();

const INTERVAL_MS = 2000;
const PATIENCE_MS = 30000;
const SELECTING_MS = 7000;
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
let isPaused = false;
let freshAt = new Date();

// Changes only what differs, so that the focus, a tooltip and a scrolled box stay as they are.
function bringUpToDate(old, latest) {
  if (old.isEqualNode(latest)) return;
  if (old.nodeName !== latest.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(latest);
  for (const name of old.getAttributeNames()) if (!latest.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of latest.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [had, has] = [[...old.childNodes], [...latest.childNodes]];
  had.slice(has.length).forEach((node) => node.remove());
  has.forEach((node, index) => (had[index] ? bringUpToDate(had[index], node) : old.append(node)));
}

async function refresh() {
  const response = await fetchWithSession(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent ?? response.statusText);
  if (document.getElementById("problem")) return location.reload();
  bringUpToDate(document.getElementById("live"), page.getElementById("live"));
  [freshAt, stale.hidden] = [new Date(), true];
}

function sayItIsOld(cause) {
  stale.textContent = `This is from ${freshAt.toLocaleTimeString()}: ${cause}.`;
  stale.hidden = false;
}

async function keepUp() {
  const [start, selection] = [performance.now(), getSelection()];
  if (!selection.isCollapsed && selection.containsNode(document.getElementById("live"), true)) {
    // Not at once, since the notice moves the page.
    if (new Date() - freshAt > SELECTING_MS) sayItIsOld("it stands still while text is selected");
  } else if (!isPaused && !document.hidden) {
    await refresh().catch((error) => sayItIsOld(error.name === "Error" ? error.message : "the master does not answer"));
  }
  // A busy master is asked less often.
  setTimeout(keepUp, Math.min(Math.max(INTERVAL_MS, 10 * (performance.now() - start)), PATIENCE_MS));
}

if (document.getElementById("live")) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
  });
  setTimeout(keepUp, INTERVAL_MS);
}
document.querySelector("select[name=show]")?.addEventListener("change", (event) => event.target.form.submit());
