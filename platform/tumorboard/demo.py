"""The whole product once through, on synthetic phantoms."""

import base64
import json
from pathlib import Path

import numpy as np
import requests
from PIL import Image

from tumorboard import api
from tumorboard.datasets.phantoms import draw_phantom, write_phantoms
from tumorboard.errors import TumorboardError
from tumorboard.serving.access import api_key
from tumorboard.serving.server import serving

_KIND = "ring"
_MEMBERS = [
    {"model": "timm/mobilenetv2_100", "steps": 80},
    {"model": "timm/resnet18", "steps": 60},
    {"model": "smp/Unet", "encoder": "tu-mobilenetv2_100", "steps": 70},
    {"model": "monai/UNet", "steps": 200},
]


def run_demo(folder: Path) -> None:
    print(f"1. Drawing synthetic phantoms in {folder / 'phantoms'}", flush=True)
    data = write_phantoms(folder / "phantoms")
    scan = folder / "new-phantom.png"
    Image.fromarray(draw_phantom(_KIND, np.random.default_rng(1))[0]).save(scan)

    print("2. Training", flush=True)
    store = folder / "store"
    api.train(data=data, store=store, time_limit="150s", members=_MEMBERS, preprocess={"size": 64})

    print(f"\n3. Serving, and sending {scan}, which has a {_KIND} lesion", flush=True)
    with serving(store, port=0) as url, requests.Session() as session, scan.open("rb") as file:
        session.trust_env = False  # a proxy cannot reach this machine's loopback
        session.headers["Authorization"] = f"Bearer {api_key() or 'none'}"
        response = session.post(f"{url}/v1/predict", files={"file": file}, timeout=60)
    if not response.ok:
        raise TumorboardError(f"The service refused the demo's scan: {response.text}")
    reply = response.json()
    reply_file, mask_file = folder / "reply.json", folder / "new-phantom_mask.png"
    reply_file.write_text(json.dumps(reply, indent=1), encoding="utf-8")
    mask_file.write_bytes(base64.b64decode(reply["mask"]["base64"]))
    print(f"Answer: {reply['label']}, with probability {max(reply['probabilities'].values()):.2f}")
    print(f"The reply is in {reply_file}, and the mask in {mask_file}")
