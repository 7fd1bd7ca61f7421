"use strict";
const element = (id) => document.getElementById(id);
const LAYERS = ["mask", "uncertainty", "grad_cam"];
const SUFFIXES = { png: "png", nifti: "nii.gz", dicom: "dcm" };
const MEASURES = {
  count: "separate parts",
  voxels: "voxels",
  volume_ml: "volume, mL",
  area_mm2: "area, mm²",
  longest_diameter_mm: "longest diameter, mm",
  longest_diameter_px: "longest diameter, pixels",
};
let results = [];
let view = {};
let latestUpload = 0;

async function call(path, options = {}) {
  const key = element("key").value;
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) element("key-row").hidden = false;
  const reply = response.status === 204 ? {} : await response.json();
  if (!response.ok) throw new Error(reply.cause);
  return reply;
}

function say(id, text) {
  element(id).textContent = text || "";
  element(id).hidden = !text;
}

function fill(id, rows) {
  const table = element(id);
  table.replaceChildren();
  for (const cells of rows) {
    const row = table.insertRow();
    for (const cell of cells) row.insertCell().append(cell);
  }
  table.parentElement.hidden = !rows.length;
}

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const shareRow = ([name, value]) => [name, make("progress", { value }), value.toFixed(2)];

function draw() {
  const slice = element("slice").value;
  element("layer-scan").src = view.scan[slice];
  for (const name of LAYERS) {
    element(`show-${name}`).parentElement.hidden = !view[name];
    element(`layer-${name}`).hidden = !(view[name] && element(`show-${name}`).checked);
    if (view[name]) element(`layer-${name}`).src = view[name][slice];
  }
}

function offer(name, file) {
  const link = element(`download-${name}`);
  link.hidden = !file;
  if (!file) return;
  URL.revokeObjectURL(link.href);
  const bytes = Uint8Array.from(atob(file.base64), (letter) => letter.charCodeAt(0));
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.download = `${name}.${SUFFIXES[file.format]}`;
}

function show(answer) {
  say("error", answer.cause);
  element("result").hidden = Boolean(answer.cause);
  if (answer.cause) return;
  say("version", `Version ${answer.version}.`);
  say("label", answer.label);
  say("review", answer.needs_review && `Needs review. ${answer.review_reasons.join(" ")}`);
  say("uncertainty", `Uncertainty ${answer.uncertainty.toFixed(2)}, on a scale from 0 to 1.`);
  say("notes", [...answer.notes, ...answer.repairs, answer.dicom_seg_problem || ""].join(" ").trim());
  fill("probabilities", Object.entries(answer.probabilities || {}).sort((a, b) => b[1] - a[1]).map(shareRow));
  fill("members", Object.entries(answer.members).map(shareRow));
  fill("measurements", Object.entries(answer.lesions || {}).flatMap(([region, measures]) =>
    Object.entries(measures)
      .filter(([, value]) => value !== null)
      .map(([name, value]) => [region, MEASURES[name], String(Number(value.toFixed(1)))])));
  fill("nearest", answer.explanation.nearest.map(({ picture, label, distance }) =>
    [...(picture ? [make("img", { src: picture, alt: "" })] : []), label, distance.toFixed(2)]));
  offer("mask", answer.mask);
  offer("dicom_seg", answer.dicom_seg);
  view = answer.explanation.view;
  if (!view.mask) element("show-grad_cam").checked = true;
  Object.assign(element("slice"), { max: view.scan.length - 1, hidden: view.scan.length < 2 });
  element("slice").value = view.start;
  draw();
}

async function send(files) {
  if (!files.length) return;
  const upload = ++latestUpload;
  const body = new FormData();
  for (const file of files) body.append("file", file);
  for (const id of ["result", "error", "choice-row"]) element(id).hidden = true;
  element("progress").hidden = false;
  element("progress").removeAttribute("value");
  let job;
  try {
    job = await call("v1/jobs?explain=true", { method: "POST", body });
    while (job.state === "running") {
      await new Promise((resolve) => setTimeout(resolve, 150));
      job = await call(`v1/jobs/${job.id}`);
      element("progress").value = job.progress;
    }
    await call(`v1/jobs/${job.id}`, { method: "DELETE" });
  } catch (error) {
    job = { cause: error.message };
  }
  // A slow answer for an earlier scan must not be shown as that of a later one.
  if (upload !== latestUpload) return;
  element("progress").hidden = true;
  results = job.results?.length ? job.results : [{ cause: job.cause || "There is no scan in it." }];
  element("choice").replaceChildren(...results.map((one) => new Option(one.input)));
  element("choice-row").hidden = results.length < 2;
  show(results[0]);
}

element("files").onchange = ({ target }) => {
  send([...target.files]);
  target.value = "";
};
element("choice").onchange = ({ target }) => show(results[target.selectedIndex]);
for (const id of ["slice", ...LAYERS.map((name) => `show-${name}`)]) element(id).oninput = draw;
document.ondragover = (event) => {
  event.preventDefault();
  element("drop").classList.add("over");
};
document.ondragleave = () => element("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  element("drop").classList.remove("over");
  send([...event.dataTransfer.files]);
};
call("v1/model").then(({ version }) => say("version", `Version ${version}.`), () => {});
