// Starts what each page needs. The master does all the rendering.
import { handleActions } from "./actions.js";
import { keepLive } from "./live.js";
import { loadPage } from "./loader.js";
import { followLogs } from "./logs.js";
import { manageSession, offerSignOut } from "./session.js";
import { localiseTimes, sendTimeZone } from "./times.js";

manageSession();
if (document.getElementById("loader")) await loadPage();
offerSignOut();
localiseTimes(document);
sendTimeZone();
keepLive();
handleActions();
followLogs();

// After Back, a form shows what the address says, and not what was last chosen in it.
addEventListener("pageshow", (event) => event.persisted && [...document.forms].forEach((form) => form.reset()));
document.getElementById("back")?.addEventListener("click", () => history.back());
// Following a link to the same address does nothing if that has a fragment.
addEventListener("click", (event) => {
  if (event.target.id !== "retry") return;
  event.preventDefault();
  location.reload();
});
