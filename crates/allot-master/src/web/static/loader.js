// Replaces the empty page that a navigation gets with the real one, which it fetches with the session.
import { fetchWithSession, forgetSession, offerSignOut } from "./session.js";

const PATIENCE_MS = 1000;
const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });

async function show(response) {
  const text = await response.text();
  if (response.headers.get("content-type")?.startsWith("text/html")) {
    const page = new DOMParser().parseFromString(text, "text/html");
    document.title = page.title;
    document.body.replaceWith(page.body);
  } else {
    document.title = `${location.pathname} · Allot`;
    document.getElementById("loader").replaceWith(element("pre", text));
  }
}

// The browser tried this itself, but while the page was still empty.
function restoreScroll() {
  const key = () => `scroll ${location.href}`;
  const isReturn = ["reload", "back_forward"].includes(performance.getEntriesByType("navigation")[0]?.type);
  const position = isReturn && sessionStorage.getItem(key());
  if (position) scrollTo(0, Number(position));
  else if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  addEventListener("pagehide", () => sessionStorage.setItem(key(), scrollY));
}

export async function loadPage() {
  offerSignOut();
  setTimeout(() => document.getElementById("loader")?.append(element("p", "Waiting for the master…")), PATIENCE_MS);
  try {
    const response = await fetchWithSession(location.href);
    if (response.status === 401) forgetSession();
    await show(response);
  } catch {
    const retry = Object.assign(element("a", "Try again"), { id: "retry", href: "", className: "button" });
    return document.getElementById("loader").replaceWith(element("p", "The master does not answer."), retry);
  }
  restoreScroll();
}
