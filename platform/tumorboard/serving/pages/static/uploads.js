/** From what was dropped or chosen to the files that are sent. */

import { element } from "./dom.js";
import { Problem } from "./problems.js";
import { zip } from "./zip.js";

/** @typedef {() => Promise<ZipEntry[]>} Picked Lists each file with its path. */

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<ZipEntry[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) {
    const file = /** @type {FileSystemFileEntry} */ (entry);
    return [[entry.fullPath.slice(1), await new Promise((...ends) => file.file(...ends))]];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  for (;;) {
    // A reader gives at most a hundred entries at a time.
    /** @type {FileSystemEntry[]} */
    const some = await new Promise((...ends) => reader.readEntries(...ends));
    if (!some.length) return found.flat();
    const visible = some.filter(({ name }) => !name.startsWith("."));
    found.push(...(await Promise.all(visible.map(filesUnder))));
  }
}

/**
 * @param {File} file
 * @returns {ZipEntry}
 */
const withPath = (file) => [file.webkitRelativePath || file.name, file];

/** @param {(picked: Picked) => void} onPicked */
export function listenForFiles(onPicked) {
  for (const id of ["files", "folder"]) {
    const input = element(id, HTMLInputElement);
    input.onchange = () => {
      const files = [...(input.files ?? [])].map(withPath);
      input.value = "";
      if (files.length) onPicked(async () => files);
    };
  }
  document.ondragover = (event) => {
    event.preventDefault();
    element("drop").classList.add("over");
  };
  document.ondragleave = () => element("drop").classList.remove("over");
  document.ondrop = (event) => {
    event.preventDefault();
    element("drop").classList.remove("over");
    // Items can be read only during the event.
    const dropped = [...(event.dataTransfer?.items ?? [])].flatMap((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      if (entry?.isDirectory) return [() => filesUnder(entry)];
      return file ? [async () => [withPath(file)]] : [];
    });
    if (dropped.length) onPicked(async () => (await Promise.all(dropped.map((f) => f()))).flat());
  };
}

/**
 * Each folder goes as a zip of its name, as the paths within it tell its scans apart.
 * @param {Picked} picked
 * @param {number} mostBytes
 */
export async function packed(picked, mostBytes) {
  const entries = await picked().catch(unreadable);
  if (!entries.length) throw new Problem("That folder is empty.");
  const size = entries.reduce((sum, [, file]) => sum + file.size, 0);
  if (size > mostBytes) {
    const [sent, most] = [size, mostBytes].map((bytes) => Math.ceil(bytes / 2 ** 20));
    throw new Problem(`That is ${sent} MiB, and the server takes ${most}. Send it in parts.`);
  }
  const files = [];
  /** @type {Map<string, ZipEntry[]>} */
  const folders = new Map();
  for (const [path, file] of entries) {
    const [top, ...below] = path.split("/");
    if (!below.length) files.push(new File([file], top));
    else if (folders.has(top)) folders.get(top)?.push([below.join("/"), file]);
    else folders.set(top, [[below.join("/"), file]]);
  }
  for (const [name, inside] of folders) {
    files.push(new File([await zip(inside).catch(unreadable)], name));
  }
  return files;
}

/**
 * @param {unknown} error
 * @returns {never}
 */
function unreadable(error) {
  if (!(error instanceof DOMException)) throw error;
  throw new Problem("The browser cannot read those files. Check that they are still there.");
}
