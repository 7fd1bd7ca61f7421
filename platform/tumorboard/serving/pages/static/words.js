/** Names and numbers as people read them. */

/** @type {Record<string, string>} */
const NAMES = { t1: "T1", t1ce: "T1c", t2: "T2", flair: "FLAIR" };

/** @param {string} name */
export const spoken = (name) =>
  Object.hasOwn(NAMES, name) ? NAMES[name] : name.replaceAll("_", " ");

/** @param {string[]} names */
export const listed = (names) => new Intl.ListFormat("en-GB").format(names.map(spoken));

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) =>
  `${count.toLocaleString("en-GB")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} value */
export const rounded = (value) =>
  value.toLocaleString("en-GB", {
    maximumFractionDigits: 1,
    maximumSignificantDigits: 2,
    roundingPriority: "morePrecision",
  });

/** @param {Size} size */
export function sizeText({ volume_ml, area_mm2, voxels }) {
  if (volume_ml !== null) return `${rounded(volume_ml)} mL`;
  return area_mm2 === null ? `${rounded(voxels)} px` : `${rounded(area_mm2)} mm²`;
}
