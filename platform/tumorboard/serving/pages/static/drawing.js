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

/**
 * @param {NVImage} mask
 * @param {Uint8Array} drawing
 * @param {number[]} values The label for each byte.
 */
export function draw(mask, drawing, values) {
  const voxels = mask.img ?? [];
  forEachVoxel(mask, (inFile, inDrawing) => {
    drawing[inDrawing] = voxels[inFile] && values.indexOf(voxels[inFile]);
  });
}

/**
 * Copies the drawing to the mask, and gives the mask as gzipped NIfTI if that changed it.
 * @param {NVImage} mask
 * @param {Uint8Array} drawing
 * @param {number[]} values
 */
export function takeStrokes(mask, drawing, values) {
  /** @type {Record<number, number>} */
  const voxels = mask.img ?? [];
  let changed = false;
  forEachVoxel(mask, (inFile, inDrawing) => {
    if (voxels[inFile] === values[drawing[inDrawing]]) return;
    voxels[inFile] = values[drawing[inDrawing]];
    changed = true;
  });
  if (!changed) return null;
  const file = new Blob([/** @type {BlobPart} */ (mask.toUint8Array())]);
  return new Response(file.stream().pipeThrough(new CompressionStream("gzip"))).blob();
}
