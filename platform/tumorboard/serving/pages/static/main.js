/** The page: from dropped files to a table of results and the scan on screen. */

import { showAnswer, showDownloads } from "./answer.js";
import { fetchModel, runJob } from "./api.js";
import { BatchTable } from "./batch.js";
import { Brush } from "./brush.js";
import { Controls } from "./controls.js";
import { element, fill } from "./dom.js";
import { distinctNames, download, stemOf } from "./files.js";
import { showMeasurements } from "./measurements.js";
import { describeModel, schemeOf } from "./model.js";
import { attempt, Problem } from "./problems.js";
import { resultsTable, resultsZip } from "./results.js";
import { Scan } from "./scan.js";
import { keepForTraining, showTraining } from "./training.js";
import { listenForFiles, packed } from "./uploads.js";
import { Viewer } from "./viewer.js";

/** @import { Picked } from "./uploads.js" */

const progress = element("progress", HTMLProgressElement);
let upload = new AbortController();
/** @type {Scan | undefined} */
let shown;
/** @type {BatchTable | undefined} */
let table;

const tools = Viewer.start().then((viewer) => {
  element("viewer").hidden = !viewer;
  element("no-viewer").hidden = Boolean(viewer);
  const controls = viewer && new Controls(viewer);
  return controls && { controls, brush: new Brush(controls, onEdit) };
});

/** @param {LesionMeasures} lesion */
async function goTo(lesion) {
  const controls = (await tools)?.controls;
  controls?.inTurn(async () => controls.goTo(lesion));
  element("canvas").scrollIntoView({ block: "nearest" });
}

/** Shows what a correction changes. */
function refresh() {
  if (!shown) return;
  showMeasurements(shown, goTo);
  showDownloads(shown);
  showTraining(shown);
  table?.show(shown);
}

/** @param {Scan} scan */
function onEdit(scan) {
  keepForTraining(scan, scan.edits.length > 0 || scan.label !== scan.answer.label);
  refresh();
  attempt(() => scan.measureAgain().then(refresh));
}

/** @param {Scan} scan */
async function open(scan) {
  shown = scan;
  showAnswer(scan.answer);
  refresh();
  element("result").hidden = false;
  const ready = await tools;
  ready?.controls.inTurn(async () => {
    if (shown !== scan) return;
    ready.brush.open(scan);
    await ready.controls.open(scan);
  });
}

/**
 * @param {JobState} job
 * @param {ModelInformation} model
 * @param {string} title What the names of the batch's downloads start with.
 */
function showJob({ results: replies = [], skipped = [] }, model, title) {
  const distinct = distinctNames();
  const results = replies.map((one) =>
    "cause" in one ? one : new Scan(one, model, distinct(stemOf(one.input))),
  );
  table = new BatchTable(results, skipped, model, (scan) => {
    open(scan);
    element("result").scrollIntoView();
  });
  element("csv").onclick = () =>
    attempt(async () => download(`${title}_predictions.csv`, await resultsTable(results)));
  element("all-masks").onclick = () =>
    attempt(async () => download(`${title}_masks.zip`, await resultsZip(results)));
  element("all-masks").hidden = !schemeOf(model);
  const first = table.sorted.find((result) => result instanceof Scan);
  if (first) open(first);
  else if (results.length > 1) table.show();
  else fill("error", /** @type {Unanswered} */ (results[0])?.cause ?? "There is no scan in that.");
  element("model").hidden = Boolean(first);
}

/** @param {Picked} picked */
async function send(picked) {
  // A slow answer for earlier files must not be shown as that of later ones.
  upload.abort();
  upload = new AbortController();
  const { signal } = upload;
  shown = table = undefined;
  for (const id of ["error", "batch", "skipped", "result"]) element(id).hidden = true;
  progress.removeAttribute("value");
  progress.hidden = false;
  try {
    // This also finds out about the key, before a large upload is refused for it.
    const model = await fetchModel(signal);
    describeModel(model);
    const files = await packed(picked, model.max_upload_bytes);
    const job = await runJob(files, signal, (share) => {
      progress.value = share;
    });
    const others = files.length > 1 ? `_and_${files.length - 1}_more` : "";
    const now = job.version === model.version ? model : await fetchModel(signal);
    if (job.version !== now.version) throw new Problem("The model was changed meanwhile.");
    showJob(job, now, stemOf(files[0].name) + others);
  } finally {
    if (!signal.aborted) progress.hidden = true;
  }
}

listenForFiles((picked) => attempt(() => send(picked)));
attempt(async () => describeModel(await fetchModel(upload.signal)));
