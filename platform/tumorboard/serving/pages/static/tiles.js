/** Where each plane lies in the canvas. */

const WHOLE = [0, 0, 1, 1];
/** Left, top, width and height, by the axis that is cut. */
const ONE_OF_THREE = [
  [0.62, 0.51, 0.38, 0.49],
  [0.62, 0, 0.38, 0.49],
  [0, 0, 0.6, 1],
];

/**
 * Each tile has its plane's own shape. In any other, NiiVue puts R and S over the anatomy.
 * @param {number} axis The one to cut; -1 for all three.
 * @param {number[]} extent Millimetres to the right, forward and up.
 * @param {number} aspect The canvas's width over its height.
 */
export function tiles(axis, extent, aspect) {
  return (axis < 0 ? [0, 1, 2] : [axis]).map((cut) => {
    const [left, top, room, height] = axis < 0 ? ONE_OF_THREE[cut] : WHOLE;
    const [across, down] = extent.toSpliced(cut, 1);
    const scale = Math.min((room * aspect) / across, height / down);
    const [wide, high] = [(across * scale) / aspect, down * scale];
    /** @type {[number, number, number, number]} */
    const position = [left + (room - wide) / 2, top + (height - high) / 2, wide, high];
    return { sliceType: 2 - cut, position };
  });
}
