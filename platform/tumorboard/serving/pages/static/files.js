/** Files from the server, and their names on the user's disk. */

import { make } from "./dom.js";

export const SUFFIXES = { png: ".png", tiff: ".tif", nifti: ".nii.gz", dicom: ".dcm" };
const EXTENSIONS = /\.(nii\.gz|nii|png|jpe?g|bmp|tiff?|dcm|nrrd|nhdr|mh[ad]|hdr|mat|zip)(?=$|\/)/gi;
const LONGEST_STEM = 60;

/** @param {EncodedFile} file */
export function decoded({ base64 }) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Blob([bytes]);
}

/**
 * A study in a folder of its own name is named once.
 * @param {string} input
 */
export const nameOf = (input) => input.replace(/(^|\/)([^/]+)\/\2$/, "$1$2");

/**
 * A scan's name as part of a file's: `a/case_1/case_1.nii` gives `a_case_1`.
 * @param {string} input
 */
export function stemOf(input) {
  const path = nameOf(input.replace(EXTENSIONS, ""));
  const plain = path.replace(/[^\p{L}\p{M}\p{N}()+._-]/gu, "_");
  return (
    [...plain]
      .slice(-LONGEST_STEM)
      .join("")
      .replace(/^[._+-]+/, "") || "scan"
  );
}

/** Gives a function that numbers each stem that it has met before, in any case. */
export function distinctNames() {
  const taken = new Set();
  return (/** @type {string} */ stem) => {
    let name = stem;
    for (let number = 2; taken.has(name.toLowerCase()); number++) name = `${stem}-${number}`;
    taken.add(name.toLowerCase());
    return name;
  };
}

/**
 * @param {string} name
 * @param {Blob} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
