"""The JavaScript bundles, each sent to the page once per kernel."""

from __future__ import annotations

import gzip
import hashlib

import traitlets

from autograd_lens.jupyter.portable import PortableWidget
from autograd_lens.render.bundles import read_bundle


class Asset(PortableWidget):
    """A widget that is never shown. Its state is one bundle, which survives a page reload."""

    _esm = "export default {}"
    digest = traitlets.Unicode()
    gzipped = traitlets.Bytes().tag(sync=True)


_assets: dict[str, Asset] = {}


def asset_reference(name: str) -> dict[str, str]:
    """What a view needs to find the bundle `name`: its widget's id, and its digest."""
    source = read_bundle(name).encode()
    digest = hashlib.sha256(source).hexdigest()
    asset = _assets.get(name)
    # `Widget.close_all()` closes assets too, and a developer may have rebuilt the bundle.
    if asset is None or not asset.is_open or asset.digest != digest:
        asset = _assets[name] = Asset(digest=digest, gzipped=gzip.compress(source, 4))
    return {"id": asset.model_id, "digest": digest}


def resend(name: str, lost: str) -> bytes:
    """The gzipped bundle, for a page that lacks the widget with the id `lost`."""
    asset = _assets[name]
    if asset.is_open and asset.model_id == lost:
        # The next view gets a new one, which that page will see, and so need not wait for.
        asset.close()
    return asset.gzipped
