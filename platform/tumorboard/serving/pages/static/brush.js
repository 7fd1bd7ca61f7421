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
    const endStroke = () => {
      const [x, y, z] = this.nv.drawPenLocation;
      if (Number.isNaN(x) || !this.#scan) return;
      this.nv.drawPt(x, y, z, +brush.value); // NiiVue's lines stop a voxel short of the pointer
      this.nv.refreshDrawing();
      const file = viewer.takeStrokes();
      if (!file) return;
      this.#scan.edits.push({ file });
      this.#apply();
      onEdit(this.#scan);
    };
    for (const end of ["mouseup", "mouseleave", "touchend"]) {
      element("frame").addEventListener(end, endStroke, { capture: true }); // before NiiVue's own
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
    brush.replaceChildren(new Option("Brush off", ""), ...paints, new Option("Erase", "0"));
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
