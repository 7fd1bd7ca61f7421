"""What a user does on the page, and what they see."""

import io
import zipfile

import numpy as np
from PIL import Image

from page.serve import RELEASED

PICTURES = RELEASED / "pictures/scans"
STUDY = RELEASED / "volumes/scans/phantom_100"
PHONE = {"width": 360, "height": 640}


def settled(page):
    page.wait_for_selector("#result:visible #viewer[aria-busy=false]")


def answered(page, url, files):
    page.goto(url)
    page.set_input_files("#files", files)
    settled(page)


def drop(page, *paths):
    """As from a file manager, so that folders arrive as folders."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 99, "y": 99, "data": data})


def choose(page, control, label):
    page.select_option(control, label=label)
    settled(page)


def downloaded(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.suggested_filename, download.value.path().read_bytes()


def unzipped(content, folder):
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    return folder


def on_screen(page):
    return np.array(Image.open(io.BytesIO(page.locator("#canvas").screenshot())).convert("RGB"))


def image_box(page, width_over_height):
    """The left, top, width and height, in the canvas, of a single plane."""
    box = page.locator("#canvas").bounding_box()
    width = min(box["width"], box["height"] * width_over_height)
    height = width / width_over_height
    return np.array([(box["width"] - width) / 2, (box["height"] - height) / 2, width, height])


def plane_on_screen(page, rows, columns):
    """The colour at the centre of each voxel, which must be square."""
    left, top, width, height = image_box(page, columns / rows)
    down = top + (np.arange(rows) + 0.5) * height / rows
    across = left + (np.arange(columns) + 0.5) * width / columns
    return on_screen(page)[np.ix_(down.astype(int), across.astype(int))]


def points_of(page, shape, voxels):
    """Where these rows and columns of a single plane are in the window."""
    page.locator("#canvas").scroll_into_view_if_needed()
    canvas = page.locator("#canvas").bounding_box()
    left, top, width, _ = image_box(page, shape[1] / shape[0])
    corner = np.array([canvas["x"] + left, canvas["y"] + top])
    return [corner + (np.array(voxel[::-1]) + 0.5) * width / shape[1] for voxel in voxels]


def stroke(page, shape, start, end):
    start, end = points_of(page, shape, (start, end))
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()
    page.wait_for_selector("#measurements[aria-busy=false]")


def correlation(shown, values):
    return np.corrcoef(shown.mean(-1).ravel(), values.ravel())[0, 1]


def rows_of(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return page.locator(f"{table} tr").evaluate_all(script)
