/** What the served model takes and gives. */

import { fill, listItems } from "./dom.js";
import { listed } from "./words.js";

const PLAIN_CHANNELS = ["grey", "red,green,blue"];

/** @param {ModelInformation} model */
export const schemeOf = (model) => model.tasks.find(({ scheme }) => scheme)?.scheme ?? null;

/** @param {ModelInformation} model */
export const classesOf = (model) => model.tasks.find(({ scheme }) => !scheme)?.outputs ?? [];

/**
 * None for a model of grey or colour images.
 * @param {ModelInformation} model
 */
export const sequencesOf = ({ tasks: [{ channels }] }) =>
  PLAIN_CHANNELS.includes(channels.join()) ? [] : channels;

/** @param {ModelInformation} model */
function takes(model) {
  const [{ dimensions, channels, any_subset }] = model.tasks;
  const sequences = sequencesOf(model);
  const kind =
    dimensions === 2
      ? `2D ${channels.length === 3 ? "colour " : ""}pictures or slices (PNG, JPEG, TIFF, DICOM)`
      : "3D volumes (NIfTI, NRRD, MHA or a DICOM series)";
  if (!sequences.length) return `${kind}.`;
  if (sequences[0] === "0") {
    return `${kind} of ${sequences.length} channels, in one file or in files ending _0000, _0001…`;
  }
  const example = `case_${sequences[0]}.nii.gz`;
  const how = `Give a DICOM study, or a file for each sequence, named like ${example}.`;
  return `${kind} of ${listed(sequences)}${any_subset ? ", or some of them" : ""}. ${how}`;
}

/** @param {ModelInformation} model */
export function describeModel(model) {
  const [classes, scheme] = [classesOf(model), schemeOf(model)];
  const lines = [`This model takes ${takes(model)}`];
  if (classes.length)
    lines.push(`It chooses between ${listed(classes)}, and knows no other class.`);
  if (scheme) lines.push(`It outlines and measures: ${listed(Object.keys(scheme.regions))}.`);
  lines.push(`You can give up to ${model.max_scans} scans at once. The server keeps none of them.`);
  fill("model", ...listItems(lines));
  fill("version", `Model ${model.version}.`);
}
