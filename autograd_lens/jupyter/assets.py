"""The JavaScript bundles, each sent to the page once per kernel."""

from __future__ import annotations

import gzip
import hashlib

import anywidget
import traitlets

from autograd_lens.render.bundles import read_bundle


class Asset(anywidget.AnyWidget):
    """A widget that is never shown. Its state is one bundle, which survives a page reload."""

    _esm = "export default {}"
    digest = traitlets.Unicode().tag(sync=True)
    gzipped = traitlets.Bytes().tag(sync=True)


_assets: dict[str, Asset] = {}


def asset_reference(name: str) -> str:
    """What a view hands to anywidget's `host.getModel` to get the bundle `name`."""
    source = read_bundle(name).encode()
    digest = hashlib.sha256(source).hexdigest()
    asset = _assets.get(name)
    # `Widget.close_all()` closes assets too, and a developer may have rebuilt the bundle.
    if asset is None or asset.comm is None or asset.digest != digest:
        asset = _assets[name] = Asset(digest=digest, gzipped=gzip.compress(source, 4))
    return f"anywidget:{asset.model_id}"
