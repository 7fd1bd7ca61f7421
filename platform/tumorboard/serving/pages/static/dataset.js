/** Scans and their masks in a layout that `train` reads. */

import { decoded, distinctNames, SUFFIXES } from "./files.js";
import { schemeOf, sequencesOf } from "./model.js";
import { zip } from "./zip.js";

/** @import { Scan } from "./scan.js" */

/**
 * The channels are numbered as in the model, so every zip from it fits in the same folder.
 * @param {Scan} scan
 */
function channelNames({ view, model }) {
  const own = view.channels.map(({ name }) => name);
  return sequencesOf(model).length || own.length < 2 ? sequencesOf(model) : own;
}

/**
 * By the end of the file's name.
 * @param {Scan} scan
 * @returns {ZipEntry[]}
 */
function images(scan) {
  const { picture, channels } = scan.view;
  const names = channelNames(scan);
  if (picture) return [[SUFFIXES[picture.format], decoded(picture)]];
  if (!names.length) return [[SUFFIXES.nifti, decoded(channels[0].file)]];
  const areNamed = channels.some(({ name }) => names.includes(name));
  return channels.flatMap(({ name, file }, position) => {
    const index = areNamed ? names.indexOf(name) : position;
    const ending = `_${String(index).padStart(4, "0")}${SUFFIXES.nifti}`;
    return index < 0 ? [] : [[ending, decoded(file)]];
  });
}

/**
 * nnU-Net's dataset.json. A binary mask needs no names, and as a PNG holds 255 and not 1.
 * @param {Scan} scan
 */
function description(scan) {
  const scheme = schemeOf(scan.model);
  const labels = scheme && scheme.name !== "binary" ? { background: 0, ...scheme.regions } : {};
  return new Blob([JSON.stringify({ channel_names: { ...channelNames(scan) }, labels }, null, 2)]);
}

/**
 * @param {Scan} scan
 * @returns {Promise<ZipEntry | null>}
 */
async function mask(scan) {
  if (scan.view.picture) await scan.measureAgain();
  const own = scan.view.picture ? scan.measured.mask : null;
  if (own) return [SUFFIXES[own.format], decoded(own)];
  const file = await scan.viewMask();
  return file && [SUFFIXES.nifti, file];
}

/** @param {Scan[]} scans */
export async function datasetZip(scans) {
  /** @type {Map<string, Blob>} */
  const files = new Map();
  const distinct = distinctNames();
  for (const scan of scans) {
    const name = distinct(scan.stem);
    const home = scan.label
      ? `corrections/${scan.label.replace(/[/\\]|^\./g, "_")}`
      : "corrections";
    const [scansIn, masksIn] = scan.label ? ["images", "masks"] : ["imagesTr", "labelsTr"];
    const drawn = await mask(scan);
    for (const [ending, file] of images(scan))
      files.set(`${home}/${scansIn}/${name}${ending}`, file);
    if (drawn) files.set(`${home}/${masksIn}/${name}${drawn[0]}`, drawn[1]);
    files.set(`${home}/dataset.json`, description(scan));
  }
  return zip([...files]);
}
