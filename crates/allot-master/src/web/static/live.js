// Keeps #live up to date by fetching the page again, and says how old the page is whenever that is not working.
import { patch } from "./patch.js";
import { fetchWithSession } from "./session.js";
import { localiseTimes } from "./times.js";

const INTERVAL_MS = 2000;
const LONGEST_INTERVAL_MS = 15000;
const PATIENCE_MS = 30000;
const OLD_AFTER_MS = 5000;

const byId = (id) => document.getElementById(id);
let isPaused = false;
let freshAt = Date.now();
// Why the last refresh failed, if it did.
let failure = null;
// When the refresh that is under way began.
let askedAt = null;
let lastTookMs = 0;
let timer;

export const isPagePaused = () => isPaused;

export function hasSelectionIn(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

async function refresh() {
  const live = byId("live");
  const response = await fetchWithSession(live.dataset.source ?? location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent ?? response.statusText);
  const latest = page.getElementById("live");
  // The page was an error, or a log that had yet to begin. The rest of it is now out of date too.
  if (byId("problem") || (latest.dataset.source && !live.dataset.source)) return location.reload();
  localiseTimes(page);
  patch(live, latest);
  document.title = page.title;
}

export async function refreshNow() {
  if (askedAt !== null || !byId("live")) return;
  clearTimeout(timer);
  askedAt = Date.now();
  try {
    await refresh();
    [freshAt, failure] = [Date.now(), null];
  } catch (error) {
    failure = error.name === "Error" ? error.message : "the master does not answer";
  }
  // A master that is slow twice running is asked less often. One slow answer says little.
  const tookMs = Date.now() - askedAt;
  const pauseMs = failure ? 0 : Math.min(5 * Math.min(tookMs, lastTookMs), LONGEST_INTERVAL_MS);
  [askedAt, lastTookMs] = [null, tookMs];
  timer = setTimeout(refreshIfWanted, Math.max(INTERVAL_MS, pauseMs));
  showAge();
}

function refreshIfWanted() {
  clearTimeout(timer);
  if (!byId("live")) return;
  if (isPaused || document.hidden || hasSelectionIn(byId("live"))) timer = setTimeout(refreshIfWanted, INTERVAL_MS);
  else refreshNow();
}

function roughly(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

function whyOld() {
  if (isPaused) return "it is paused";
  if (failure) return failure;
  if (hasSelectionIn(byId("live"))) return "it stands still while text is selected";
  if (askedAt !== null && Date.now() - askedAt > INTERVAL_MS) return "the master has not answered yet";
  return "the master is slow, and is asked less often";
}

function showAge() {
  if (!byId("live")) return;
  const ageMs = Date.now() - freshAt;
  const isOld = !byId("problem") && (isPaused || failure !== null || ageMs > OLD_AFTER_MS);
  byId("stale").hidden = !isOld;
  document.body.classList.toggle("stale", isOld && ageMs > OLD_AFTER_MS);
  // A screen reader announces the cause whenever it is set, but not each second of the age.
  const cause = isOld ? `Not live: ${whyOld()}.` : "";
  if (byId("cause").textContent !== cause) byId("cause").textContent = cause;
  byId("age").textContent = `This is from ${new Date(freshAt).toLocaleTimeString()}, ${roughly(ageMs)} ago.`;
}

export function keepLive() {
  if (!byId("live")) return;
  const pause = byId("pause");
  pause.hidden = false;
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    showAge();
    refreshIfWanted();
  });
  document.addEventListener("visibilitychange", refreshIfWanted);
  freshAt = Date.now();
  timer = setTimeout(refreshIfWanted, INTERVAL_MS);
  setInterval(showAge, 1000);
}
