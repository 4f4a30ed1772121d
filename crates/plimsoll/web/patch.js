// Brings a part of the page up to date in place, so that a selection, a scroll position and the focus all last.

/* exported Patch */
"use strict";

const Patch = (() => {
  let sparesSelection = true;

  /** @type {(node: Node) => string} */
  const identity = (node) => `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? node.id) : ""}`;

  /** @type {(node: Node) => boolean} */
  function isSelected(node) {
    const selection = getSelection();
    return selection != null && !selection.isCollapsed && selection.containsNode(node, true);
  }

  /** @type {(old: Node, wanted: Node) => void} */
  function update(old, wanted) {
    if (old.isEqualNode(wanted)) return;
    if (!(old instanceof Element && wanted instanceof Element)) {
      if (!(sparesSelection && isSelected(old))) old.nodeValue = wanted.nodeValue;
      return;
    }
    for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of wanted.attributes) {
      // The page's security policy refuses a style that is set as an attribute.
      if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
      else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    children(old, [...wanted.childNodes]);
  }

  /**
   * Each wanted node updates the first that is left of those with its tag and key, or is added.
   * @type {(parent: Element, wanted: Node[]) => void}
   */
  function children(parent, wanted) {
    const unused = [...parent.childNodes];
    const nodes = wanted.map((node) => {
      const at = unused.findIndex((old) => identity(old) === identity(node));
      if (at < 0) return node;
      const [old] = unused.splice(at, 1);
      update(old, node);
      return old;
    });
    unused.forEach((old) => old.remove());
    nodes.forEach((node, at) => {
      if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
    });
  }

  /**
   * Lets an entry of a list be found again when others come and go around it.
   * @type {<T extends HTMLElement>(key: string, entry: T) => T}
   */
  function keyed(key, entry) {
    entry.dataset.key = key;
    return entry;
  }

  /**
   * Selected text is otherwise left as it is, so that a figure can be copied.
   * @param {() => void} patch
   */
  function evenIfSelected(patch) {
    sparesSelection = false;
    try {
      patch();
    } finally {
      sparesSelection = true;
    }
  }

  return { children, keyed, evenIfSelected };
})();
