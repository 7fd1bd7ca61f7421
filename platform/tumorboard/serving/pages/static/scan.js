/** One answered scan, with the user's corrections to it. */

import { measure } from "./api.js";
import { decoded, SUFFIXES } from "./files.js";

export class Scan {
  /**
   * The mask after each stroke, as NIfTI.
   * @type {{ file: Promise<Blob>, measured?: Measured }[]}
   */
  edits = [];

  /**
   * @param {Answer} answer
   * @param {ModelInformation} model
   * @param {string} stem What the names of its downloads start with.
   */
  constructor(answer, model, stem) {
    this.answer = answer;
    this.model = model;
    this.stem = stem;
    this.view = answer.explanation.view;
    /** The class, which the user may change. */
    this.label = answer.label;
  }

  /** The latest measurements that have arrived. */
  get measured() {
    const measured = this.edits.findLast((edit) => edit.measured)?.measured ?? this.answer;
    const assessable = Object.entries(measured.lesions ?? {}).filter(
      ([region]) => !this.answer.not_assessable?.[region],
    );
    return { ...measured, lesions: Object.fromEntries(assessable) };
  }

  /** Resolves once `measured` is that of the mask as it is now. */
  async measureAgain() {
    for (let edit = this.edits.at(-1); edit && !edit.measured; edit = this.edits.at(-1)) {
      edit.measured = await measure(await edit.file, this.view);
    }
  }

  /** The mask as it is now, on the grid of the view. */
  async viewMask() {
    return this.edits.at(-1)?.file ?? (this.view.mask && decoded(this.view.mask));
  }

  /**
   * The mask as it is now, and the model's DICOM results.
   * @returns {{ title: string, name: string, file: EncodedFile }[]}
   */
  get downloads() {
    const { dicom_seg, dicom_report, rtstruct } = this.answer;
    const isEdited = this.edits.length > 0;
    const original = isEdited ? " (not corrected)" : "";
    return /** @type {const} */ ([
      [isEdited ? "Corrected mask" : "Mask", isEdited ? "corrected" : "mask", this.measured.mask],
      [`DICOM SEG${original}`, "seg", dicom_seg],
      [`DICOM report${original}`, "report", dicom_report],
      [`RTSTRUCT${original}`, "rtstruct", rtstruct],
    ]).flatMap(([title, ending, file]) =>
      file ? [{ title, name: `${this.stem}_${ending}${SUFFIXES[file.format]}`, file }] : [],
    );
  }
}
