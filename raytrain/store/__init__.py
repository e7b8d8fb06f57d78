"""The run folder: records, which never change, and the tables derived from them."""

from raytrain.store.folder import RunFolder

__all__ = ["RunFolder"]
