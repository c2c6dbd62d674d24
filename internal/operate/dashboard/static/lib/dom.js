// Builds elements, and brings those on the page up to date. A string only ever becomes a text node.

const handlers = ['onclick', 'oninput', 'onsubmit'];

function nodesOf(children) {
  return [children].flat(Infinity)
    .filter((child) => child !== false && child !== null && child !== undefined && child !== '')
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) element[name] = value;
    else if (value !== false && value !== undefined && value !== null) element.setAttribute(name, value === true ? '' : value);
  }
  for (const child of nodesOf(children)) element.append(child);
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// patch gives a parent these children, and touches only what differs, so that focus,
// selection and scrolling stay. The items of a list are told apart by their data-key.
export function patch(parent, ...children) {
  const focused = document.activeElement;
  const link = focused?.getAttribute('href');
  patchChildren(parent, nodesOf(children));
  if (link && !focused.isConnected) parent.querySelector(`[href="${CSS.escape(link)}"]`)?.focus({ preventScroll: true });
}

function byIdentity(nodes) {
  const found = new Map();
  const counts = new Map();
  for (const node of nodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ''}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    found.set(`${counts.get(kind)} ${kind}`, node);
  }
  return found;
}

function patchChildren(parent, children) {
  const present = byIdentity(parent.childNodes);
  const wanted = byIdentity(children);
  for (const [identity, node] of present) {
    if (!wanted.has(identity)) node.remove();
  }
  let place = parent.firstChild;
  for (const [identity, model] of wanted) {
    const node = present.get(identity) ?? model;
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
    if (node !== model) patchNode(node, model);
  }
}

function patchNode(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data && !isSelected(node)) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of handlers) node[name] = model[name];
  patchChildren(node, [...model.childNodes]);
}

// Only text in which a selection starts or ends would lose it by changing.
function isSelected(text) {
  const selection = getSelection();
  return !selection.isCollapsed && (selection.anchorNode === text || selection.focusNode === text);
}
