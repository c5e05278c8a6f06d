// Sends the forms of actions and the requests for downloads, both of which need the session's header.
import { refreshNow } from "./live.js";
import { post } from "./session.js";

const OUTCOME_SHOWN_MS = 8000;
let outcomeTimer;

function showOutcome(text, hasFailed) {
  const outcome = document.getElementById("outcome");
  Object.assign(outcome, { textContent: text, hidden: false, className: hasFailed ? "failed" : "" });
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(() => (outcome.hidden = true), hasFailed ? 2 * OUTCOME_SHOWN_MS : OUTCOME_SHOWN_MS);
}

async function act(form) {
  const [dialog, problem] = [form.closest("dialog"), form.querySelector("[role=alert]")];
  try {
    showOutcome(await (await post(form.action, new FormData(form))).text(), false);
    dialog?.close();
  } catch (error) {
    const text = error.name === "Error" ? error.message : "The master did not answer, so this may or may not have been done.";
    if (dialog?.open) Object.assign(problem, { textContent: text, hidden: false });
    else showOutcome(text, true);
  }
  await refreshNow();
  // The button that had the focus may be gone.
  if (document.activeElement === document.body) document.querySelector("#actions button")?.focus();
}

async function download(link) {
  try {
    Object.assign(document.createElement("a"), { href: await (await post(link.href, {})).text(), download: "" }).click();
  } catch (error) {
    showOutcome(error.name === "Error" ? error.message : "The master does not answer.", true);
  }
}

function openDialog(dialog) {
  dialog.querySelector("form").reset();
  dialog.querySelector("[role=alert]").hidden = true;
  dialog.showModal();
}

export function handleActions() {
  // A second click must not add the same time to a limit again.
  const sending = new WeakSet();
  addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.matches("form.action")) return;
    event.preventDefault();
    if (sending.has(form)) return;
    sending.add(form);
    await act(form);
    sending.delete(form);
  });
  addEventListener("click", (event) => {
    const { dataset } = event.target;
    if (dataset.dialog) openDialog(document.getElementById(dataset.dialog));
    if ("closes" in dataset) event.target.closest("dialog").close();
    if ("downloads" in dataset) {
      event.preventDefault();
      download(event.target);
    }
  });
}
