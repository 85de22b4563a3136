import { extend } from "./queue.js";

export { settle } from "./queue.js";

// Makes `node` look like `fresh` while keeping its elements, and with them focus, selection and typed text.
export function morph(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.hasAttribute("data-queue")) return extend(node, fresh);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...node.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const byId = new Map([...node.children].map((child) => [child.id, child]));
  let next = node.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? byId.get(child.id) : !next?.id && next?.nodeName === child.nodeName && next;
    if (twin && twin === next) next = next.nextSibling;
    else node.insertBefore(twin || child, next);
    if (twin) morph(twin, child);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}
