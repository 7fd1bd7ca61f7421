/** All results of one upload as files: a table with the columns of `predict`, and the masks. */

import { decoded } from "./files.js";
import { Scan } from "./scan.js";
import { zip } from "./zip.js";

/** @import { Result } from "./batch.js" */

const FORMULA = /^'*[=+\-@\s]/;

/**
 * @param {Result} result
 * @returns {Record<string, unknown>}
 */
function rowOf(result) {
  if (!(result instanceof Scan)) return { input: result.input, status: result.cause };
  const { answer, measured } = result;
  const classes = Object.entries(answer.probabilities ?? {}).map(([name, p]) => [`p_${name}`, p]);
  const sizes = Object.entries(measured.lesions).flatMap(([region, measures]) =>
    Object.entries(measures).map(([name, value]) => [`${region}_${name}`, value]),
  );
  return {
    input: answer.input,
    status: "ok",
    label: answer.label,
    ...Object.fromEntries([...classes, ...sizes]),
    mask: answer.mask && `masks/${result.downloads[0].name}`,
    mask_corrected: answer.mask && result.edits.length > 0,
    expected_dice: answer.expected_dice,
    uncertainty: answer.uncertainty,
    needs_review: answer.needs_review,
    review_reason: answer.review_reasons.join(" "),
    missing_sequences: answer.missing_sequences?.join(" "),
    not_assessable: Object.keys(answer.not_assessable ?? {}).join(" "),
    repairs: answer.repairs.join(" "),
    version: answer.version,
  };
}

/** @param {unknown} value */
function cell(value) {
  if (typeof value === "number") return String(+value.toFixed(6));
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const text = String(value ?? "").replace(FORMULA, "'$&");
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @param {Result[]} results */
export async function resultsTable(results) {
  for (const result of results) if (result instanceof Scan) await result.measureAgain();
  const rows = results.map(rowOf);
  const filled = rows.flatMap((row) => Object.keys(row).filter((key) => row[key] != null));
  const columns = [...new Set(filled)];
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  return new Blob(lines.map((line) => `${line.map(cell).join()}\r\n`));
}

/** @param {Result[]} results */
export async function resultsZip(results) {
  /** @type {ZipEntry[]} */
  const entries = [["predictions.csv", await resultsTable(results)]];
  for (const scan of results.filter((result) => result instanceof Scan)) {
    for (const { name, file } of scan.downloads) entries.push([`masks/${name}`, decoded(file)]);
  }
  return zip(entries);
}
