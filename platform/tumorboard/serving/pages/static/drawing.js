/**
 * Between a mask's file and NiiVue's drawing. The drawing runs right, anterior and superior, and
 * holds a byte for each voxel: its label's place in the legend, since a label may be over 255.
 */

/**
 * @param {NVImage} mask
 * @param {(inFile: number, inDrawing: number) => void} visit
 */
function forEachVoxel({ dimsRAS = [], img2RASstart = [], img2RASstep = [] }, visit) {
  const [, width, depth, height] = dimsRAS;
  const [right, forward, up] = img2RASstep;
  const origin = img2RASstart.reduce((sum, start) => sum + start);
  let inDrawing = 0;
  for (let z = 0; z < height; z++) {
    for (let y = 0; y < depth; y++) {
      const row = origin + z * up + y * forward;
      for (let x = 0; x < width; x++) visit(row + x * right, inDrawing++);
    }
  }
}

export class MaskFile {
  /**
   * @param {NVImage} image
   * @param {ArrayBuffer} header Kept as it came, as NiiVue would give a place to one without.
   * @param {number[]} values The label for each byte of the drawing.
   */
  constructor(image, header, values) {
    this.image = image;
    this.header = header;
    this.values = values;
    this.voxels = /** @type {Uint8Array<ArrayBuffer> | Uint16Array<ArrayBuffer>} */ (image.img);
  }

  /**
   * @param {Blob} gzipped
   * @param {number[]} values
   */
  static async read(gzipped, values) {
    const bytes = await through(gzipped, new DecompressionStream("gzip"));
    const file = new File([bytes], "mask.nii");
    const image = await niivue.NVImage.loadFromFile({ file, cal_min: 0, cal_max: 1 });
    return new MaskFile(image, await bytes.slice(0, image.hdr?.vox_offset).arrayBuffer(), values);
  }

  /** @param {Uint8Array} drawing */
  copyTo(drawing) {
    const { voxels, values } = this;
    forEachVoxel(this.image, (inFile, inDrawing) => {
      drawing[inDrawing] = voxels[inFile] && values.indexOf(voxels[inFile]);
    });
  }

  /**
   * Gives the gzipped file, if that changed it.
   * @param {Uint8Array} drawing
   */
  copyFrom(drawing) {
    const { voxels, values } = this;
    let changed = false;
    forEachVoxel(this.image, (inFile, inDrawing) => {
      if (voxels[inFile] === values[drawing[inDrawing]]) return;
      voxels[inFile] = values[drawing[inDrawing]];
      changed = true;
    });
    return changed ? through(new Blob([this.header, voxels]), new CompressionStream("gzip")) : null;
  }
}

/**
 * @param {Blob} file
 * @param {GenericTransformStream} stream
 */
const through = (file, stream) => new Response(file.stream().pipeThrough(stream)).blob();
