/** The controls round the viewer: sequence, plane, slices, window, zoom and maps. */

import { element, fill, make } from "./dom.js";
import { legendOf, swatch } from "./legend.js";
import { attempt } from "./problems.js";
import { MAP_COLOURS, PLANES } from "./viewer.js";
import { rounded, spoken } from "./words.js";

/** @import { Scan } from "./scan.js" */
/** @import { Viewer } from "./viewer.js" */

/** Where a tumour is easiest to see, best first. */
const FIRST_SHOWN = ["flair", "t1ce", "t2", "green"];
/** @type {Record<string, string[]>} Each map's title, and what its two ends mean. */
const MAPS = {
  uncertainty: ["Uncertainty", "Uncertainty 0: sure", "1: either is as likely"],
  grad_cam: ["Grad-CAM", "Evidence for the class, 0: none", "1: most"],
};
const [sequence, plane, map] = ["sequence", "plane", "map"].map((id) =>
  element(id, HTMLSelectElement),
);
const [black, white, zoom, opacity, ...slices] = [
  ...["black", "white", "zoom", "opacity"],
  ...PLANES.map((name) => name.toLowerCase()),
].map((id) => element(id, HTMLInputElement));

/**
 * @param {HTMLElement} control
 * @param {unknown} isUseful
 */
function offer(control, isUseful) {
  (control.closest("label") ?? control).hidden = !isUseful;
}

export class Controls {
  /** @type {Scan | null} */
  #scan = null;
  #queue = Promise.resolve();

  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    const { nv } = viewer;
    sequence.onchange = map.onchange = () => this.inTurn(() => this.#showLayers());
    plane.onchange = () => viewer.showPlane(+plane.value);
    new ResizeObserver(() => viewer.showPlane(+plane.value)).observe(element("frame"));
    zoom.oninput = () => viewer.zoom(+zoom.value);
    opacity.oninput = () => this.#setOpacity();
    black.oninput = white.oninput = () => {
      Object.assign(nv.volumes[0], { cal_min: +black.value, cal_max: +white.value });
      nv.updateGLVolume();
      this.#showWindow();
    };
    for (const slider of slices) {
      slider.oninput = () => {
        viewer.position = slices.map(({ value }) => +value - 1);
        this.showPosition();
      };
    }
    nv.onLocationChange = () => this.showPosition();
    nv.onIntensityChange = () => this.#showWindow();
    const levels = nv.colormap(MAP_COLOURS);
    const stops = [0, 64, 128, 192, 255].map((at) => `rgb(${levels.slice(4 * at, 4 * at + 3)})`);
    element("scale-colours").style.background = `linear-gradient(to right, ${stops})`;
  }

  /**
   * Changes that wait for a file run one after another, so no two scans are ever mixed.
   * @param {() => Promise<void>} change
   */
  inTurn(change) {
    const mine = this.#queue.then(async () => {
      await this.viewer.drawnOnce(() => attempt(change));
      if (this.#queue === mine) element("viewer").ariaBusy = "false";
    });
    element("viewer").ariaBusy = "true";
    this.#queue = mine;
    return mine;
  }

  /** @param {Scan} scan */
  async open(scan) {
    const [{ view }, { viewer }] = [scan, this];
    const names = view.channels.map(({ name }) => name);
    this.#scan = scan;
    sequence.replaceChildren(...names.map((name) => new Option(spoken(name), name)));
    sequence.value = FIRST_SHOWN.find((name) => names.includes(name)) ?? names[0];
    const maps = Object.keys(view.maps).map((name) => new Option(MAPS[name][0], name));
    map.replaceChildren(new Option("None", ""), ...maps);
    if (!view.mask) map.selectedIndex = maps.length;
    const legend = legendOf(scan);
    fill("legend", ...legend.map((entry) => make("li", {}, swatch(entry), entry.text)));
    fill("sides", !view.oriented && "This scan does not record which side is the patient's left.");

    viewer.reset(view, legend);
    await this.#showLayers();
    const mask = await scan.viewMask();
    if (mask) await viewer.showMask(mask);
    const thin = viewer.shape.lastIndexOf(1);
    plane.value = String(thin);
    viewer.showPlane(thin);
    for (const slider of [plane, ...slices]) offer(slider, thin < 0);
    offer(sequence, names.length > 1);
    offer(opacity, mask);
    this.#setOpacity();
    zoom.value = "1";
    viewer.position = viewer.shape.map((length) => length >> 1);
    const { lesions, each_lesion = {} } = scan.measured;
    this.goTo(Object.keys(lesions).flatMap((region) => each_lesion[region] ?? [])[0]);
  }

  /** @param {LesionMeasures} [lesion] */
  goTo(lesion) {
    if (lesion) this.viewer.goTo(lesion);
    this.viewer.zoom(+zoom.value);
    this.showPosition();
  }

  showPosition() {
    const { position, shape, labelIndex } = this.viewer;
    slices.forEach((slider, axis) => {
      Object.assign(slider, { max: shape[axis], value: position[axis] + 1 });
      element(`${slider.id}-value`).textContent = `${slider.value}/${slider.max}`;
    });
    const entry = this.#scan && legendOf(this.#scan)[labelIndex];
    fill("position", this.#scan?.view.mask && `At the crosshair: ${entry?.text ?? "not marked"}.`);
  }

  async #showLayers() {
    if (!this.#scan) return;
    const { channels, maps } = this.#scan.view;
    const channel = channels[sequence.selectedIndex];
    await this.viewer.showLayers(channel, maps[map.value]);
    const [low, high] = channel.window;
    for (const slider of [black, white]) {
      Object.assign(slider, { min: low - (high - low) / 2, max: 2 * high - low, step: "any" });
    }
    this.#showWindow();
    const [, least, most] = MAPS[map.value] ?? [];
    fill("scale-least", least);
    fill("scale-most", most);
    element("scale").hidden = !map.value;
  }

  #showWindow() {
    const { cal_min = 0, cal_max = 1 } = this.viewer.nv.volumes[0];
    for (const [slider, value] of new Map([
      [black, cal_min],
      [white, cal_max],
    ])) {
      slider.value = String(value);
      element(`${slider.id}-value`).textContent = rounded(value);
    }
  }

  #setOpacity() {
    this.viewer.nv.drawRimOpacity = +opacity.value && 1;
    this.viewer.nv.setDrawOpacity(+opacity.value);
  }
}
