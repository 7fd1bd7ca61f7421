/** The scans that the user has corrected or accepted, which stay in the page until it closes. */

import { datasetZip } from "./dataset.js";
import { element } from "./dom.js";
import { download } from "./files.js";
import { classesOf } from "./model.js";
import { attempt } from "./problems.js";
import { counted } from "./words.js";

/** @import { Scan } from "./scan.js" */

const keep = element("keep", HTMLInputElement);
const trueClass = element("true-class", HTMLSelectElement);
const save = element("save", HTMLButtonElement);
/** @type {Map<string, Scan>} By their voxels, so that a scan sent twice is saved once. */
const kept = new Map();
let isSaved = true;

/** @param {Scan} scan */
const voxelsOf = (scan) => scan.view.channels[0].file.base64;

/**
 * @param {Scan} scan
 * @param {boolean} isKept
 */
export function keepForTraining(scan, isKept = true) {
  if (isKept) kept.set(voxelsOf(scan), scan);
  else kept.delete(voxelsOf(scan));
  isSaved = !kept.size;
  showTraining(scan);
}

/** @param {Scan} scan */
export function showTraining(scan) {
  trueClass.replaceChildren(...classesOf(scan.model).map((name) => new Option(name, name)));
  trueClass.value = scan.label ?? "";
  trueClass.onchange = () => {
    scan.label = trueClass.value;
    keepForTraining(scan);
  };
  element("true-class-row").hidden = !scan.label;
  keep.checked = kept.get(voxelsOf(scan)) === scan;
  keep.onchange = () => keepForTraining(scan, keep.checked);
  save.disabled = !kept.size;
  save.textContent = kept.size ? `Save ${counted(kept.size, "scan")} for training` : "Save";
}

save.onclick = () =>
  attempt(async () => {
    const scans = [...kept.values()];
    const others = scans.length > 1 ? `_and_${scans.length - 1}_more` : "";
    download(`${scans[0].stem}${others}_corrections.zip`, await datasetZip(scans));
    isSaved = true;
  });

window.addEventListener("beforeunload", (event) => {
  if (!isSaved) event.preventDefault();
});
