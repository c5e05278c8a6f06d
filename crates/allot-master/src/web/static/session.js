// The browser's session. It is kept in localStorage, which no other port of this host can read or write.
const KEY = "allot-session";
const POST_PATIENCE_MS = 30000;

function stored() {
  try {
    return localStorage.getItem(KEY);
  } catch {
    return null; // The browser forbids storage, which a master that takes no tokens does not need.
  }
}

const session = stored();
const tokenName = (session) => session.split(".")[0];

// Every request for something that needs a sign-in goes through here. Even a master that takes no tokens wants the
// header with a POST, because no other site can add it.
export function fetchWithSession(url, options = {}) {
  const headers = new Headers(options.headers);
  if (session || options.method === "POST") headers.set(KEY, session ?? "none");
  return fetch(url, { ...options, headers });
}

// Throws an Error with the master's words if that refuses.
export async function post(url, fields) {
  const options = { method: "POST", body: new URLSearchParams(fields), signal: AbortSignal.timeout(POST_PATIENCE_MS) };
  const response = await fetchWithSession(url, options);
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

// Leaves alone a newer session that another tab has stored.
export function forgetSession() {
  if (session && stored() === session) localStorage.removeItem(KEY);
}

function takeNewSession(offer) {
  function accept() {
    try {
      localStorage.setItem(KEY, offer.dataset.session);
      location.replace(offer.dataset.next);
    } catch {
      offer.replaceWith("The browser would not store the sign-in. Allow this site to store data, and try again.");
    }
  }
  if (!session || tokenName(session) === tokenName(offer.dataset.session)) return accept();
  // Any page can send the browser to a sign-in link of its author's.
  offer.querySelector("button").addEventListener("click", accept);
  offer.hidden = false;
}

// What the page showed is gone at once. A master that is down has no sign-in page to go on to.
async function leave(next) {
  const link = Object.assign(document.createElement("a"), { href: next, textContent: "Continue" });
  const heading = Object.assign(document.createElement("h1"), { textContent: stored() ? "Your sign-in has changed" : "Signed out" });
  document.querySelector("main").replaceChildren(heading, link);
  for (const element of document.querySelectorAll("header button, .notices p")) element.hidden = true;
  document.title = "Allot";
  const isUp = await fetch("/healthz").then((response) => response.ok, () => false);
  if (isUp) next === location.href ? location.reload() : location.assign(next);
}

function leaveIfSessionChanged() {
  if (stored() !== session) leave(location.href);
}

// A page that reports an error does not know who is signed in.
export function offerSignOut() {
  if (session && stored()) document.getElementById("sign-out").hidden = false;
}

// Signs in and out, and keeps this tab in step with the others.
export function manageSession() {
  const offer = document.getElementById("new-session");
  if (offer) return takeNewSession(offer);
  addEventListener("storage", leaveIfSessionChanged);
  addEventListener("pageshow", (event) => event.persisted && leaveIfSessionChanged());
  addEventListener("click", (event) => {
    if (event.target.id !== "sign-out") return;
    forgetSession();
    leave(`${location.origin}/`);
  });
}
