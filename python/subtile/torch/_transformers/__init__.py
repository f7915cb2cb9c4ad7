"""All that imports Transformers. Importing it registers the quantiser and the experts' forward."""

from subtile.torch._transformers.quantizer import SubtileConfig

__all__ = ["SubtileConfig"]
