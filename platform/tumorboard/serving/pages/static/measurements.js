/** The table of regions, with each region's lesions under it. */

import { button, element, fill, make, tableRow } from "./dom.js";
import { legendOf, swatch } from "./legend.js";
import { schemeOf } from "./model.js";
import { counted, rounded, sizeText, spoken } from "./words.js";

/** @import { Scan } from "./scan.js" */

const SIDES = { left: "left", right: "right", both: "both sides" };
const MOST_UNFOLDED = 3;

/**
 * @param {LesionMeasures} lesion
 * @param {(lesion: LesionMeasures) => void} goTo
 */
function lesionItem(lesion, goTo) {
  const { number, side, long_axis_mm: long, short_axis_mm: short } = lesion;
  const diameters = long && short && `${rounded(long)} × ${rounded(short)} mm`;
  const facts = [sizeText(lesion), side && SIDES[side], diameters].filter(Boolean).join(", ");
  return button(`Lesion ${number}: ${facts}`, () => goTo(lesion));
}

/**
 * @param {RegionMeasures} measures
 * @param {HTMLElement[]} items
 */
function lesionsRow({ count }, items) {
  const cell = make("td", { colSpan: 3 }, ...items.slice(0, MOST_UNFOLDED));
  if (items.length > MOST_UNFOLDED) {
    const limit = count > items.length ? `, of which ${items.length} are listed` : "";
    const summary = make("summary", {}, `${counted(count, "lesion")} in all${limit}`);
    cell.append(make("details", {}, summary, ...items.slice(MOST_UNFOLDED)));
  }
  return make("tr", { className: "lesions" }, cell);
}

/**
 * Lesions have diameters of their own only where the spacing is known.
 * @param {RegionMeasures} measures
 */
function regionSize(measures) {
  const longest = measures.longest_diameter_px;
  if (!measures.count) return "none marked";
  return sizeText(measures) + (longest ? `, ${rounded(longest)} px across` : "");
}

/**
 * @param {Scan} scan
 * @param {(lesion: LesionMeasures) => void} goTo
 */
export function showMeasurements(scan, goTo) {
  const { lesions, each_lesion = {} } = scan.measured;
  const legend = legendOf(scan);
  const rows = Object.keys(schemeOf(scan.model)?.regions ?? {}).flatMap((region) => {
    const colours = legend.filter(({ regions }) => regions.includes(region)).map(swatch);
    const name = make("th", { scope: "row" }, ...colours, spoken(region));
    const measures = lesions[region];
    if (!measures) {
      const why = make("p", { className: "faint" }, scan.answer.not_assessable?.[region] ?? "");
      return [make("tr", {}, name, make("td", { colSpan: 2 }, "not assessable", why))];
    }
    const row = tableRow([regionSize(measures), String(measures.count)]);
    row.prepend(name);
    const items = (each_lesion[region] ?? []).map((lesion) => lesionItem(lesion, goTo));
    return items.length ? [row, lesionsRow(measures, items)] : [row];
  });
  fill("regions", ...rows);
  element("measurements").hidden = !rows.length;
  element("measurements").ariaBusy = String(scan.edits.length > 0 && !scan.edits.at(-1)?.measured);
  fill("edited", scan.edits.length > 0 && "These are of your corrected mask.");
}
