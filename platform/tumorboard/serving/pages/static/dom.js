/** Small helpers for the document. Text always goes in as text. */

/**
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id
 * @param {new () => Kind} [kind]
 * @returns {Kind}
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`The page has no #${id}.`);
  return /** @type {Kind} */ (found);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * An element with nothing to hold is hidden.
 * @param {string} id
 * @param {(Node | string | null | undefined | false)[]} content
 */
export function fill(id, ...content) {
  const present = content.flatMap((one) => (one ? [one] : []));
  element(id).replaceChildren(...present);
  element(id).hidden = !present.length;
}

/** @param {(Node | string)[]} cells */
export const tableRow = (cells) => make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));

/** @param {string[]} texts */
export const listItems = (texts) => texts.map((text) => make("li", {}, text));

/**
 * @param {string} text
 * @param {() => unknown} onclick
 */
export const button = (text, onclick) => make("button", { type: "button", onclick }, text);
