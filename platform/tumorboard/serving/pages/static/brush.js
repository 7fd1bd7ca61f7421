/** Correcting the mask of the scan on screen. */

import { element } from "./dom.js";
import { legendOf } from "./legend.js";

/** @import { Controls } from "./controls.js" */
/** @import { Scan } from "./scan.js" */

const brush = element("brush", HTMLSelectElement);
const size = element("brush-size", HTMLInputElement);
const undo = element("undo", HTMLButtonElement);

export class Brush {
  /** @type {Scan | null} */
  #scan = null;

  /**
   * @param {Controls} controls
   * @param {(scan: Scan) => void} onEdit
   */
  constructor(controls, onEdit) {
    const { viewer } = controls;
    this.nv = viewer.nv;
    brush.onchange = size.oninput = () => this.#apply();
    // NiiVue's own listeners were added first, so the stroke is whole by now.
    for (const end of ["mouseup", "mouseleave", "touchend"]) {
      element("canvas").addEventListener(end, () => {
        const file = brush.value && this.#scan && viewer.takeStrokes();
        if (!file || !this.#scan) return;
        this.#scan.edits.push({ file });
        this.#apply();
        onEdit(this.#scan);
      });
    }
    undo.onclick = () =>
      controls.inTurn(async () => {
        const scan = this.#scan;
        const mask = scan?.edits.pop() && (await scan.viewMask());
        if (!scan || !mask) return;
        await viewer.showMask(mask);
        controls.showPosition();
        this.#apply();
        onEdit(scan);
      });
  }

  /** @param {Scan} scan */
  open(scan) {
    this.#scan = scan;
    const paints = legendOf(scan).map(({ text }, at) => new Option(`Paint ${text}`, `${at + 1}`));
    brush.replaceChildren(new Option("Off", ""), ...paints, new Option("Erase", "0"));
    element("brush-tools").hidden = !scan.view.mask;
    this.#apply();
  }

  #apply() {
    this.nv.opts.penSize = +size.value;
    this.nv.setPenValue(+brush.value);
    this.nv.setDrawingEnabled(brush.value !== "");
    element("canvas").classList.toggle("painting", brush.value !== "");
    element("brush-size-value").textContent = size.value;
    undo.disabled = !this.#scan?.edits.length;
  }
}
