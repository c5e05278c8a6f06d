// Changes only what differs, so that the focus, a tooltip, a selection and what has been typed stay as they are.
const keyOf = (node) => node.getAttribute?.("id") ?? node.getAttribute?.("data-key") ?? null;

// A link or a form must never come to stand for another under the reader's hand.
function isSameThing(old, latest) {
  if (old.nodeName !== latest.nodeName || old.nodeType !== Node.ELEMENT_NODE) return false;
  return keyOf(old) !== null || ["href", "action"].every((name) => old.getAttribute(name) === latest.getAttribute(name));
}

function patchAttributes(old, latest) {
  // Whether a <details> is open is the reader's choice.
  const names = new Set([...old.getAttributeNames(), ...latest.getAttributeNames()].filter((name) => name !== "open"));
  for (const name of names) {
    const value = latest.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
}

// A child with a key is matched by that, and each other child with the next of its kind.
function patchChildren(old, latest) {
  const candidates = new Map();
  const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;
  for (const node of [...old.childNodes].reverse()) {
    if (!candidates.has(kindOf(node))) candidates.set(kindOf(node), []);
    candidates.get(kindOf(node)).push(node);
  }
  const children = [...latest.childNodes].map((node) => {
    const match = candidates.get(kindOf(node))?.pop();
    if (match?.isEqualNode(node)) return match;
    if (!match || !isSameThing(match, node)) return node;
    patchAttributes(match, node);
    patchChildren(match, node);
    return match;
  });
  const kept = new Set(children);
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  let place = old.firstChild;
  for (const node of children) {
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
  }
}

export function patch(old, latest) {
  const focused = document.activeElement;
  patchAttributes(old, latest);
  patchChildren(old, latest);
  // Moving an element takes the focus from it.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
