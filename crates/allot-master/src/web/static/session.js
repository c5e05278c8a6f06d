// The browser's session. It is kept in localStorage, which no other port of this host can read or write.
const KEY = "allot-session";

function stored() {
  try {
    return localStorage.getItem(KEY);
  } catch {
    return null; // The browser forbids storage, which a master that takes no tokens does not need.
  }
}

const session = stored();
const tokenName = (session) => session.split(".")[0];

// Every request for something that needs a sign-in goes through here.
export function fetchWithSession(url, options = {}) {
  const headers = new Headers(options.headers);
  if (session) headers.set(KEY, session);
  return fetch(url, { ...options, headers });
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

function reloadIfSessionChanged() {
  if (stored() !== session) location.reload();
}

// Signs in and out, and keeps this tab in step with the others.
export function manageSession() {
  const offer = document.getElementById("new-session");
  if (offer) return takeNewSession(offer);
  addEventListener("storage", reloadIfSessionChanged);
  addEventListener("pageshow", (event) => event.persisted && reloadIfSessionChanged());
  addEventListener("click", (event) => {
    if (event.target.id !== "sign-out") return;
    forgetSession();
    location.assign("/");
  });
}
