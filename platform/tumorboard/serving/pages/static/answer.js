/** The words and numbers of one answer. Reasons to doubt it come first. */

import { button, element, fill, listItems, make, tableRow } from "./dom.js";
import { decoded, download, nameOf } from "./files.js";
import { attempt } from "./problems.js";
import { listed, spoken } from "./words.js";

/** @import { Scan } from "./scan.js" */

/** @param {Record<string, number>} shares */
const shareRows = (shares) =>
  Object.entries(shares)
    .sort(([, one], [, other]) => other - one)
    .map(([name, value]) => tableRow([name, make("progress", { value }), value.toFixed(2)]));

/** @param {Answer} answer */
function howItWasRead({ reference, chosen_series = [], repairs, dicom_seg_problem }) {
  return [
    ...chosen_series.map((one) => `${spoken(one.sequence)}: ${one.series}. ${one.reason}`),
    ...(reference ? [`The mask lies on the grid of ${spoken(reference)}.`] : []),
    ...repairs,
    ...(dicom_seg_problem ? [dicom_seg_problem] : []),
  ];
}

/** @param {Answer} answer */
export function showAnswer(answer) {
  const { label, unfamiliar, expected_dice, missing_sequences = [] } = answer;
  fill("name", nameOf(answer.input));
  fill(
    "review",
    answer.needs_review &&
      make("strong", {}, unfamiliar ? "Do not rely on this answer." : "This needs review."),
    ...answer.review_reasons.map((reason) => ` ${reason}`),
  );
  fill("missing", missing_sequences.length > 0 && `Answered without ${listed(missing_sequences)}.`);
  fill("label", label && (unfamiliar ? `Nearest class, not a finding: ${label}` : label));
  element("label").className = unfamiliar ? "faint" : "headline";
  fill("probabilities", ...shareRows(answer.probabilities ?? {}));
  fill(
    "confidence",
    `Uncertainty ${answer.uncertainty.toFixed(2)} (0 is sure, 1 is a guess).`,
    typeof expected_dice === "number" &&
      ` Expected Dice ${expected_dice.toFixed(2)} (the likely overlap with a true mask; 1 is best).`,
    ...answer.notes.map((note) => ` ${note}`),
  );
  fill("reading", ...listItems(howItWasRead(answer)));
  fill("members", ...shareRows(answer.members));
  const nearest = answer.explanation.nearest.map(({ picture, label, distance }) =>
    tableRow([picture ? make("img", { src: picture, alt: "" }) : "", label, distance.toFixed(2)]),
  );
  fill("nearest", ...nearest);
}

/** @param {Scan} scan */
export function showDownloads(scan) {
  /** @param {number} index */
  async function save(index) {
    await scan.measureAgain();
    const { name, file } = scan.downloads[index];
    download(name, decoded(file));
  }
  const buttons = scan.downloads.map(({ title }, at) =>
    button(`↓ ${title}`, () => attempt(() => save(at))),
  );
  fill("downloads", ...buttons);
}
