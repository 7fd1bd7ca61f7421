/** Writing a zip without compression, which scans and masks mostly have already. */

import { Problem } from "./problems.js";

const MOST_FILES = 0xffff;
const MOST_BYTES = 0xffffffff;
const UTF8_NAME = 0x800;
const FIRST_DAY = 0x21;
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  let crc = -1;
  for (let index = 0; index < bytes.length; index++) {
    crc = CRC_TABLE[(crc ^ bytes[index]) & 255] ^ (crc >>> 8);
  }
  return ~crc;
}

/** @param {number} value */
const short = (value) => [value & 255, (value >>> 8) & 255];
/** @param {number} value */
const long = (value) => [...short(value), ...short(value >>> 16)];

/** @param {ZipEntry[]} entries */
export async function zip(entries) {
  /** @type {BlobPart[]} */
  const parts = [];
  /** @type {BlobPart[]} */
  const directory = [];
  let offset = 0;
  for (const [path, content] of entries) {
    const name = new TextEncoder().encode(path);
    const crc = crc32(new Uint8Array(await content.arrayBuffer()));
    const shared = [
      ...[20, UTF8_NAME, 0, 0, FIRST_DAY].flatMap(short), // version, flags, method, time, date
      ...[crc, content.size, content.size].flatMap(long),
      ...[name.length, 0].flatMap(short),
    ];
    const header = Uint8Array.from([...long(0x04034b50), ...shared, ...name]);
    const place = [...Array(10).fill(0), ...long(offset)]; // no comment, disk or attributes
    parts.push(header, content);
    directory.push(Uint8Array.from([...long(0x02014b50), 20, 0, ...shared, ...place, ...name]));
    offset += header.length + content.size;
  }
  if (entries.length > MOST_FILES || offset > MOST_BYTES) {
    throw new Problem("That is too much for one zip. Take it in parts.");
  }
  const listing = new Blob(directory);
  const end = [
    ...long(0x06054b50),
    ...[0, 0, entries.length, entries.length].flatMap(short),
    ...[listing.size, offset].flatMap(long),
    ...short(0),
  ];
  return new Blob([...parts, listing, Uint8Array.from(end)], { type: "application/zip" });
}
