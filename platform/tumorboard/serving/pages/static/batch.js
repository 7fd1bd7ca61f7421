/** The table with a row for each scan. */

import { button, element, fill, listItems, make } from "./dom.js";
import { nameOf } from "./files.js";
import { schemeOf } from "./model.js";
import { Scan } from "./scan.js";
import { counted, sizeText, spoken } from "./words.js";

/** @typedef {Scan | Unanswered} Result */
/** @typedef {{ text: string, key?: string | number }} Cell A cell with no key sorts last. */
/** @typedef {{ title: string, cell: (result: Result) => Cell }} Column */

const NATURAL = new Intl.Collator("en", { numeric: true });
const STATUS = 1;

/** @param {Result} result */
const inputOf = (result) => nameOf(result instanceof Scan ? result.answer.input : result.input);

/**
 * @param {Result} result
 * @returns {Cell}
 */
function status(result) {
  if (!(result instanceof Scan)) {
    return { text: `Failed: ${result.cause.replace(`${result.input}: `, "")}`, key: 2 };
  }
  const { needs_review, unfamiliar, review_reasons } = result.answer;
  const text = needs_review ? `Review: ${review_reasons.join(" ")}` : "Answered";
  const key = unfamiliar ? 0 : needs_review ? 1 : 3;
  return { text: result.edits.length ? "Corrected" : text, key };
}

/** @param {number | null | undefined} key */
const decimal = (key) => (typeof key === "number" ? { text: key.toFixed(2), key } : { text: "" });

/**
 * @param {string} title
 * @param {(scan: Scan) => Cell} cell
 * @returns {Column}
 */
const ofScan = (title, cell) => ({
  title,
  cell: (result) => (result instanceof Scan ? cell(result) : { text: "" }),
});

/** @param {string} region */
const regionColumn = (region) =>
  ofScan(spoken(region), ({ measured }) => {
    const size = measured.lesions[region];
    if (!size) return { text: "not assessable" };
    return { text: sizeText(size), key: size.volume_ml ?? size.area_mm2 ?? size.voxels };
  });

/**
 * @param {Result[]} results
 * @param {ModelInformation} model
 * @returns {Column[]}
 */
function columnsFor(results, model) {
  /** @type {Column[]} */
  const columns = [
    { title: "Scan", cell: (result) => ({ text: inputOf(result), key: inputOf(result) }) },
    { title: "Status", cell: status },
    ofScan("Class", ({ answer: { label, unfamiliar } }) =>
      label && !unfamiliar ? { text: label, key: label } : { text: "" },
    ),
    ...Object.keys(schemeOf(model)?.regions ?? {}).map(regionColumn),
    ofScan("Expected Dice", ({ answer }) => decimal(answer.expected_dice)),
    ofScan("Uncertainty", ({ answer }) => decimal(answer.uncertainty)),
  ];
  return columns.filter(({ cell }) => results.some((result) => cell(result).text));
}

export class BatchTable {
  #sortedBy = STATUS;
  #direction = 1;
  /** @type {Scan | undefined} */
  #selected;

  /**
   * @param {Result[]} results
   * @param {Unanswered[]} skipped
   * @param {ModelInformation} model
   * @param {(scan: Scan) => void} onOpen
   */
  constructor(results, skipped, model, onOpen) {
    this.results = results;
    this.columns = columnsFor(results, model);
    this.onOpen = onOpen;
    const scans = results.filter((result) => result instanceof Scan);
    const doubtful = scans.filter(({ answer }) => answer.needs_review).length;
    const failed = results.length - scans.length;
    fill("summary", `${counted(results.length, "scan")}: ${doubtful} to review, ${failed} failed`);
    fill("skipped-count", `${counted(skipped.length, "file")} not read`);
    fill("skipped-files", ...listItems(skipped.map(({ cause }) => cause)));
    element("skipped").hidden = !skipped.length;
    element("batch").hidden = results.length < 2;
  }

  get sorted() {
    const keyed = this.results.map((result) => {
      return { result, key: this.columns[this.#sortedBy].cell(result).key };
    });
    keyed.sort(({ key: one }, { key: other }) => {
      if (one === undefined || other === undefined)
        return +(one === undefined) - +(other === undefined);
      const order = typeof one === "string" ? NATURAL.compare(one, `${other}`) : one - +other;
      return order * this.#direction;
    });
    return keyed.map(({ result }) => result);
  }

  /** @param {Scan} [selected] */
  show(selected = this.#selected) {
    this.#selected = selected;
    const focused = [...element("batch").querySelectorAll("button")].findIndex((one) =>
      one.matches(":focus"),
    );
    fill("batch-head", ...this.columns.map(({ title }, index) => this.#heading(title, index)));
    fill("batch-rows", ...this.sorted.map((result) => this.#row(result)));
    element("batch").querySelectorAll("button")[focused]?.focus({ preventScroll: true });
  }

  /**
   * @param {string} title
   * @param {number} index
   */
  #heading(title, index) {
    const isSorted = index === this.#sortedBy;
    const sort = button(title, () => {
      this.#direction = isSorted ? -this.#direction : 1;
      this.#sortedBy = index;
      this.show();
    });
    const direction = this.#direction > 0 ? "ascending" : "descending";
    return make("th", { scope: "col", ariaSort: isSorted ? direction : null }, sort);
  }

  /** @param {Result} result */
  #row(result) {
    const [name, ...texts] = this.columns.map(({ cell }) => cell(result).text);
    const first = result instanceof Scan ? make("button", { type: "button" }, name) : name;
    const row = make("tr", {}, ...[first, ...texts].map((cell) => make("td", {}, cell)));
    if (result instanceof Scan) {
      row.onclick = () => this.onOpen(result);
      row.classList.toggle("doubtful", result.answer.needs_review);
      row.ariaCurrent = String(result === this.#selected);
    } else {
      row.className = "failed";
    }
    return row;
  }
}
