/** NiiVue, showing one scan with its mask and one of its maps. */

import { element } from "./dom.js";
import { MaskFile } from "./drawing.js";
import { decoded } from "./files.js";
import { tiles } from "./tiles.js";

/** @import { LegendEntry } from "./legend.js" */

/** By the axis that each one cuts. */
export const PLANES = ["Sagittal", "Coronal", "Axial"];
export const MAP_COLOURS = "plasma";
/** Below this share of its range, a map fades out. */
const MAP_FADES_BELOW = 0.25;

/**
 * @param {Blob} file
 * @param {number[]} window
 */
const load = (file, [cal_min, cal_max]) =>
  niivue.NVImage.loadFromFile({ file: new File([file], "image.nii.gz"), cal_min, cal_max });

export class Viewer {
  nv = new niivue.Niivue({
    isRadiologicalConvention: true,
    sagittalNoseLeft: true,
    showAllOrientationMarkers: true,
    isForceMouseClickToVoxelCenters: true,
    crosshairColor: [1, 1, 1, 0.55],
    crosshairWidth: 0.35,
    crosshairWidthUnit: "percent",
    crosshairGap: 14,
    fontColor: [1, 0.4, 0.4, 1],
    fontMinPx: 17,
    dragAndDropEnabled: false,
    viewModeHotKey: "",
    loadingText: "",
    logLevel: "error",
  });
  /** @type {Map<EncodedFile, Promise<NVImage>>} */
  #loaded = new Map();
  /** @type {MaskFile | null} */
  #mask = null;
  /** The label for each byte of the drawing. */
  #values = [0];

  /** Null if the browser has no WebGL 2. */
  static async start() {
    const viewer = new Viewer();
    try {
      await viewer.nv.attachToCanvas(element("canvas", HTMLCanvasElement), false);
    } catch {
      return null;
    }
    return viewer;
  }

  /** Voxels to the right, forward and up. */
  get shape() {
    return this.nv.volumes[0]?.dimsRAS?.slice(1, 4) ?? [1, 1, 1];
  }

  /** The voxel under the crosshair. */
  get position() {
    return [...this.nv.frac2vox(this.nv.scene.crosshairPos)];
  }

  set position([x, y, z]) {
    this.nv.scene.crosshairPos = this.nv.vox2frac([x, y, z]);
    this.nv.drawScene();
  }

  /**
   * @param {View} view
   * @param {LegendEntry[]} legend
   */
  reset(view, legend) {
    const colours = [[0, 0, 0], ...legend.map(({ colour }) => colour)];
    const [R, G, B] = [0, 1, 2].map((part) => colours.map((colour) => colour[part]));
    const [A, I] = [colours.map((_, index) => (index ? 255 : 0)), [...colours.keys()]];
    this.nv.volumes = [];
    this.nv.closeDrawing();
    this.nv.drawLut = niivue.cmapper.makeDrawLut({ R, G, B, A, I });
    this.nv.opts.isOrientationTextVisible = view.oriented;
    this.#values = [0, ...legend.map(({ value }) => value)];
    this.#loaded.clear();
    this.#mask = null;
  }

  /**
   * NiiVue would draw after each step, which is slow without a graphics card.
   * @param {() => Promise<void>} steps
   */
  async drawnOnce(steps) {
    this.nv.isBusy = true;
    await steps().finally(() => {
      this.nv.isBusy = false;
    });
    this.nv.drawScene();
  }

  /**
   * Files are decoded when first shown, and keep their window.
   * @param {View["channels"][number]} channel
   * @param {EncodedFile} [map]
   */
  async showLayers(channel, map) {
    const layers = [await this.#image(channel.file, channel.window)];
    if (map) {
      const heat = await this.#image(map, [255 * MAP_FADES_BELOW, 255]);
      heat.colormapType = niivue.COLORMAP_TYPE.ZERO_TO_MAX_TRANSLUCENT_BELOW_MIN;
      heat.colormap = MAP_COLOURS;
      this.nv.overlayAlphaShader = 0.55;
      layers.push(heat);
    }
    this.nv.volumes = layers;
    this.nv.setVolume(layers[0], 0);
  }

  /** @param {Blob} file */
  async showMask(file) {
    this.#mask = await MaskFile.read(file, this.#values);
    if (!this.nv.drawBitmap) this.nv.createEmptyDrawing();
    if (this.nv.drawBitmap) this.#mask.copyTo(this.nv.drawBitmap);
    this.nv.refreshDrawing();
  }

  /** The mask's file, if it has been painted on since the last call. */
  takeStrokes() {
    const drawing = this.nv.drawBitmap;
    return drawing && this.#mask?.copyFrom(drawing);
  }

  /** The place in the legend of the label under the crosshair; -1 for none. */
  get labelIndex() {
    const [[x, y, z], [width, depth]] = [this.position, this.shape];
    return (this.nv.drawBitmap?.[x + width * (y + depth * z)] ?? 0) - 1;
  }

  /** @param {number} axis The one to cut; -1 for all three. */
  showPlane(axis) {
    const spacing = this.nv.volumes[0]?.pixDimsRAS?.slice(1) ?? [1, 1, 1];
    const extent = this.shape.map((length, at) => length * spacing[at]);
    const { clientWidth, clientHeight } = element("frame");
    if (!clientHeight) return;
    this.nv.setCustomLayout(tiles(axis, extent, clientWidth / clientHeight));
  }

  /** @param {LesionMeasures} lesion */
  goTo({ centre_ras_mm, centre_voxel: [i, j, k = 0] }) {
    const affine = this.nv.volumes[0].hdr?.affine ?? [];
    const [x, y, z] = centre_ras_mm ?? affine.map(([a, b, c, d]) => a * i + b * j + c * k + d);
    this.position = [...this.nv.volumes[0].mm2vox([x, y, z])];
  }

  /** @param {number} factor The point under the crosshair stays where it is. */
  zoom(factor) {
    const [x, y, z] = [...this.nv.frac2mm(this.nv.scene.crosshairPos)].map((v) => v - v * factor);
    this.nv.setPan2Dxyzmm([x, y, z, factor]);
  }

  /**
   * @param {EncodedFile} file
   * @param {number[]} window
   */
  #image(file, window) {
    const image = this.#loaded.get(file) ?? load(decoded(file), window);
    this.#loaded.set(file, image);
    return image;
  }
}
