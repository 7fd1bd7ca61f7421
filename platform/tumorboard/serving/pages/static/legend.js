/** The colours of a mask. Each label takes the name of the smallest region that holds it. */

import { make } from "./dom.js";
import { schemeOf } from "./model.js";
import { spoken } from "./words.js";

/** @import { Scan } from "./scan.js" */
/** @typedef {{ value: number, text: string, colour: number[], regions: string[] }} LegendEntry */

// Okabe and Ito's, which people with the common kinds of colour blindness can tell apart.
const COLOURS = [
  [230, 159, 0],
  [86, 180, 233],
  [0, 158, 115],
  [204, 121, 167],
  [240, 228, 66],
  [213, 94, 0],
  [0, 114, 178],
];

/** @param {number} index */
const colourAt = (index) => COLOURS[index] ?? [67, 131, 199].map((n) => 60 + ((n * index) % 196));

/**
 * Outer regions first.
 * @param {Scan} scan
 * @returns {LegendEntry[]}
 */
export function legendOf({ answer, model }) {
  const all = Object.entries(schemeOf(model)?.regions ?? {});
  const order = all.map(([name]) => name);
  return Object.entries(answer.mask?.labels ?? {})
    .map(([value, label]) => {
      const regions = all
        .filter(([name, values]) => values.includes(+value) && !answer.not_assessable?.[name])
        .sort(([, one], [, other]) => one.length - other.length)
        .map(([name]) => name);
      const [name = label] = regions;
      const text = name === label ? spoken(name) : `${spoken(name)} (${spoken(label)})`;
      return { value: +value, text, regions };
    })
    .sort((one, other) => order.indexOf(one.regions[0]) - order.indexOf(other.regions[0]))
    .map((entry, index) => ({ ...entry, colour: colourAt(index) }));
}

/** @param {LegendEntry} entry */
export function swatch({ colour, text }) {
  const square = make("span", { className: "swatch", title: text });
  square.style.background = `rgb(${colour.join()})`;
  return square;
}
